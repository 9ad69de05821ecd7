package policy

import "strings"

// ParseRate reads a rate as a policy file writes it, such as 100/s.
func ParseRate(text string) (Rate, error) { return readRate(strings.TrimSpace(text)) }

// ParseRatio reads a share as a policy file writes it, such as 30% or 0.3.
func ParseRatio(text string) (Ratio, error) { return readRatio(strings.TrimSpace(text), false) }
