# The shop fills in the addresses. Its side-by-side run breaks the network to
# each dependency, as a policy that is off could not bring a fault itself.
timeout: 2s                    # a shopper's patience

load:
  pages: {url: "${STOREFRONT}/products/{n}", variants: 20, rate: 40/s}
  orders: {url: "${STOREFRONT}/orders", body: '{"product": "{n}"}', variants: 20, rate: 20/s}
  photos: {url: "${STOREFRONT}/photos/{n}", variants: 20, rate: 5/s}

dependencies:
  catalog: {policy: storefront.yaml, status: "${STATUS}/storefront/"}
  loyalty: {policy: storefront.yaml, status: "${STATUS}/storefront/"}
  database: {policy: catalog.yaml, status: "${STATUS}/catalog/"}
  prices: {policy: catalog.yaml, status: "${STATUS}/catalog/"}

drills:
  - name: catalog is slow
    slow: catalog
    delay: 3s
    for: 5s
    expect: &pages-fall-back
      breaker_opens: 3s
      recovers: 20s
      stampede: 200%
      load:
        pages: {success: 99.9%, p99: 1200ms, fallback: true}
        orders: {success: 99.9%, p99: 1200ms}
  - {name: catalog is dead, dead: catalog, for: 5s, expect: *pages-fall-back}
  - {name: database is slow, slow: database, delay: 3s, for: 5s, expect: *pages-fall-back}
  - {name: database is dead, dead: database, for: 5s, expect: *pages-fall-back}
  - {name: prices are slow, slow: prices, delay: 3s, for: 5s, expect: *pages-fall-back}
  - {name: prices are dead, dead: prices, for: 5s, expect: *pages-fall-back}
  - name: loyalty is slow
    slow: loyalty
    delay: 3s
    for: 5s
    expect: &orders-fall-back
      breaker_opens: 3s
      recovers: 20s
      stampede: 200%
      load:
        pages: {success: 99.9%, p99: 1200ms}
        orders: {success: 99.9%, p99: 1200ms, fallback: true}
  - {name: loyalty is dead, dead: loyalty, for: 5s, expect: *orders-fall-back}
  - name: browsing bursts 10x
    burst: pages
    times: 10
    rates: {pages: 150/s}
    for: 5s
    expect:
      recovers: 10s
      load:
        pages: {success: 99.9%, p99: 1200ms, retry_after: true, admitted: 500/s}
        orders: {success: 99.9%, p99: 1200ms}
  - name: photos burst 10x     # no rule names them, and they get five times what they can serve
    burst: photos
    times: 10
    rates: {photos: 50/s}
    for: 5s
    expect:
      recovers: 10s
      load:
        photos: {success: 95%, retry_after: true, admitted: 100/s}
        pages: {success: 99.9%, p99: 1200ms}
        orders: {success: 99.9%, p99: 1200ms}
