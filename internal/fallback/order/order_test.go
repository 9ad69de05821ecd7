package order

import "testing"

func TestSpellingsOfOneResourceHaveOneName(t *testing.T) {
	resources := [][]string{
		{OfURL("api", "/items/a b", "x=1&y=+"), OfURL("API:443", "/items/%61%20b", "y=%20&x=1&")},
		{OfURL("api", "", ""), OfURL("api:80", "/", "")},
		{OfURL("api:8080", "/", "")},
		{OfURL("api", "/items", "id=1")},
		{OfURL("api", "/items", "id=2")},
		{OfURL("api", "/%zz", "%zz")},
		{OfMethod("dns:///a", "/shop.Cart/Set"), OfMethod("dns:///a", "shop.Cart/Set")},
		{OfMethod("dns:///b", "shop.Cart/Set")},
		{OfMethod("", "17")},
		{OfKey("17")},
	}
	seen := map[string]bool{}
	for i, names := range resources {
		if seen[names[0]] || names[0] != names[len(names)-1] {
			t.Errorf("resource %d has the names %q", i, names)
		}
		seen[names[0]] = true
	}
}

// Stored calls hold these names, so every build must give the same ones.
func TestNamesDoNotChange(t *testing.T) {
	got := OfURL("api", "/items/1", "x=1") + " " + OfMethod("a", "b") + " " + OfKey("17")
	if got != "WOY0WAwzFmlEOKsMSYz5VAYk k7Z7JVWGRHbXdZbqOufoUxTz OhLZHgtPcj20lX5CC_sEKqer" {
		t.Errorf("got %s", got)
	}
}
