package main

import (
	"strings"
	"testing"
)

func TestTheShopsPoliciesPassCheck(t *testing.T) {
	const dir = "../../examples/shop/policies/"
	got := spillway(t, "check", dir+"storefront.yaml", dir+"catalog.yaml")
	if got.status != exitFine || !strings.Contains(got.stdout, "no findings") {
		t.Errorf("got %+v", got)
	}
}
