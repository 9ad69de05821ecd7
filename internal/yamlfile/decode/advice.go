package decode

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the known word that word is most likely a slip for.
func Nearest(word string, known []string) string {
	if len(word) > 100 {
		return ""
	}
	word = strings.ToLower(word)
	nearest, least := "", 2+len(word)/4
	for _, candidate := range known {
		if len(candidate) > 2*len(word)+least {
			continue
		}
		if distance := levenshtein.ComputeDistance(word, strings.ToLower(candidate)); distance < least {
			nearest, least = candidate, distance
		}
	}
	return nearest
}

// Advise says what to write in place of a word that is not among the known.
func Advise(word string, known []string) string {
	if nearest := Nearest(word, known); nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	if len(known) > 30 {
		known = append(known[:30:30], "…")
	}
	return "write one of: " + strings.Join(known, ", ")
}
