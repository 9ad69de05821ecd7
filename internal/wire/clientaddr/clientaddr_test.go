package clientaddr_test

import (
	"net/netip"
	"testing"

	"github.com/spillway/spillway/internal/wire/clientaddr"
)

// Whatever a client writes, the address that its proxy adds is the one believed.
func FuzzForwarded(f *testing.F) {
	for _, seed := range []string{"", "10.0.0.9", "unknown", "[::1]:80,,", "1.2.3.4:5:6", "fe80::1%eth0"} {
		f.Add(seed)
	}
	proxies, proxy := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, netip.MustParseAddr("10.0.0.1")
	f.Fuzz(func(t *testing.T, forged string) {
		for _, lines := range [][]string{{forged + ", 192.0.2.7"}, {forged, "192.0.2.7, 10.0.0.2"}} {
			if got := clientaddr.Forwarded(proxy, lines, proxies); got.String() != "192.0.2.7" {
				t.Errorf("%q gives %v", lines, got)
			}
		}
		if addr := clientaddr.Parse(forged); addr.Is4In6() || addr.Zone() != "" {
			t.Errorf("%q gives %v, which has more than one spelling", forged, addr)
		}
	})
}
