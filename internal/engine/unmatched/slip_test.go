package unmatched

import (
	"testing"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/observe"
)

func TestASlipIsToldFromASibling(t *testing.T) {
	type pair struct {
		rule  config.Rule
		route observe.Route
	}
	grpc := func(pattern, method string) pair {
		return pair{config.Rule{GRPC: []string{pattern}}, observe.Route{Protocol: config.GRPC, Method: method}}
	}
	fn := func(pattern, name string) pair {
		return pair{config.Rule{Func: []string{pattern}}, observe.Route{Protocol: config.Func, Method: name}}
	}
	get := func(pattern, host, path string) pair {
		return pair{config.Rule{HTTP: []string{pattern}}, observe.Route{Protocol: config.HTTP, Method: "GET", Target: host, Pattern: path}}
	}
	for want, pairs := range map[bool][]pair{
		true: {
			grpc("rate.Rates/*", "rate.Rate/GetRates"), grpc("/rate.rate/*", "rate.Rate/Get"), grpc("Rate/*", "hotel.rate.Rate/Get"),
			grpc("shop.Catalog/Prodcut", "shop.Catalog/Product"), grpc("Catalog/Product", "shop.Catalog/Product"),
			fn("cahce.*", "cache.get"), fn("db.user", "db.users"),
			get("GET /product/{id}", "", "/products/{sku}"), get("/order/{rest...}", "", "/orders/{id}/items"),
			get("price.internal/", "prices.internal:8080", ""),
		},
		false: {
			grpc("shop.Users/GetUser", "shop.Users/SetUser"), grpc("shop.Orders/*", "shop.Offers/List"), grpc("shop.v1.Cart/*", "shop.v2.Cart/Add"),
			grpc("rate.Rates/*", ""), fn("db.get", "db.set"), fn("db.user", "db.users.list"), fn("shard1.*", "shard2.get"),
			get("POST /product/{id}", "", "/products/{id}"), get("/products/{id}", "", ""), get("/", "", "/a"),
			get("prices.internal/v1/", "prices.internal", ""), get("eu.prices.test/", "us.prices.test", ""),
			{config.Rule{Func: []string{"rate.Rates.*"}}, observe.Route{Protocol: config.GRPC, Method: "rate.Rate/Get"}},
		},
	} {
		for _, p := range pairs {
			pattern, route := patternsOf(&p.rule)[0], nameOf(&p.route)
			if pattern.meant(&route) != want {
				t.Errorf("%s for %s: want %v", pattern.text, route.text, want)
			}
		}
	}
}
