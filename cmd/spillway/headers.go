package main

import (
	"fmt"
	"net/http"
	"strings"
)

// parseHeaders reads the values of --header. Its error leaves them out, since
// they may be credentials.
func parseHeaders(lines []string) (http.Header, error) {
	header := http.Header{}
	for i, line := range lines {
		name, value, ok := strings.Cut(line, ":")
		if !ok {
			return nil, fmt.Errorf("write --header number %d as 'Name: value'", i+1)
		}
		header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	return header, nil
}
