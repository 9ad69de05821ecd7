// Package order names the resource that a write changes. Writes that have the
// same name are delivered in order. A name is a hash, so it holds no secret.
package order

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// nameBytes is how much of the hash a name keeps.
const nameBytes = 18

// Methods are the HTTP methods that change the resource which their URL names.
var Methods = []string{http.MethodPut, http.MethodPatch, http.MethodDelete}

// OfURL names an HTTP resource, however its URL is spelt. Path and query are escaped.
func OfURL(host, path, query string) string {
	host = strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(host), ":80"), ":443")
	parts := []string{"url", host, strings.TrimPrefix(unescaped(path, url.PathUnescape), "/")}
	var pairs []string
	for pair := range strings.SplitSeq(query, "&") {
		if pair != "" {
			pairs = append(pairs, unescaped(pair, url.QueryUnescape))
		}
	}
	slices.Sort(pairs)
	return name(append(parts, pairs...)...)
}

// OfMethod names all that a gRPC method of one target, or a function, changes.
func OfMethod(target, method string) string {
	return name("method", target, strings.TrimPrefix(method, "/"))
}

// OfKey names the resource that a key's value stands for, whatever the method.
func OfKey(value string) string { return name("key", value) }

func unescaped(text string, unescape func(string) (string, error)) string {
	plain, err := unescape(text)
	if err != nil {
		return text
	}
	return plain
}

func name(parts ...string) string {
	var text []byte
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return base64.RawURLEncoding.EncodeToString(sum[:nameBytes])
}
