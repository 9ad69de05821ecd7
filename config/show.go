package config

import (
	"strings"

	"github.com/spillway/spillway/internal/yamlfile/keys"
)

func (v *policyValidator) shownKeys(shown []Key) {
	for i, k := range shown {
		kind, name, _ := strings.Cut(string(k), ":")
		named := (kind == "path" || kind == "key") && name != "" || kind == "header" && headerNameSyntax.MatchString(name)
		if !named {
			v.refuse(keys.Item("show_keys", i), "%q is not a key that is hidden; write header:NAME, path:NAME or key:NAME", k)
		}
	}
}
