package testserver

import "path/filepath"

// Path returns where the shop keeps storefront.yaml, catalog.yaml or drills.yaml.
func (s *Shop) Path(file string) string { return filepath.Join(filepath.Dir(s.storefront), file) }
