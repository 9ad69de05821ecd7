package match

import (
	"encoding/hex"
	"strconv"
	"strings"
)

// maxHost is the longest DNS name, with a final dot and a port.
const maxHost = 253 + len(".:65535")

// verbs holds a tree of paths for each verb. The verb "" is any verb. They are
// few, so that a search beats hashing.
type verbs []verbTree

type verbTree struct {
	verb string
	root *node
}

func (v verbs) tree(verb string) *node {
	for _, t := range v {
		if t.verb == verb {
			return t.root
		}
	}
	return nil
}

// with returns v with the pattern in it.
func (v verbs) with(p *Pattern) verbs {
	if v.tree(p.Verb) == nil {
		v = append(v, verbTree{p.Verb, new(node)})
	}
	v.tree(p.Verb).insert(p)
	return v
}

// node is a place in a tree of paths, reached by the segments so far.
type node struct {
	literals map[string]*node
	wildcard *node
	tail     *Pattern // matches whatever segments follow
	end      *Pattern // matches if none follows
}

// AddHTTP adds a pattern in the syntax of ParseHTTP. A clash is a *ClashError.
func (t *Table) AddHTTP(pattern string, rule int) error {
	p, err := ParseHTTP(pattern)
	if err != nil {
		return err
	}
	p.Rule = rule
	if other := t.shelves.clash(p); other != nil {
		return &ClashError{Text: pattern, Other: other, Same: p.Covers(other)}
	}
	t.shelves.add(p)
	put(&t.shapes, p.Shape, p)
	t.impliedPorts = t.impliedPorts || strings.HasSuffix(p.Host, ":443") || strings.HasSuffix(p.Host, ":80")
	if p.Host == "" {
		t.anyHost = t.anyHost.with(p)
	} else {
		put(&t.hosts, p.Host, t.hosts[p.Host].with(p))
	}
	return nil
}

// ByShape returns the HTTP pattern that has the given Shape, or nil.
func (t *Table) ByShape(shape string) *Pattern { return t.shapes[shape] }

func (n *node) insert(p *Pattern) {
	for _, s := range p.segments {
		switch s.kind {
		case tail:
			n.tail = p
			return
		case wildcard:
			if n.wildcard == nil {
				n.wildcard = &node{}
			}
			n = n.wildcard
		case literal:
			if n.literals[s.text] == nil {
				put(&n.literals, s.text, &node{})
			}
			n = n.literals[s.text]
		}
	}
	n.end = p
}

// HTTP returns the pattern that http.ServeMux would pick for the cleaned path,
// or nil. A pattern for the host and port comes first, then one for the host
// on any port, then one for any host. It allocates only for a path that needs
// cleaning, or for an escaped segment of over 256 bytes. impliedPort, unless 0,
// is the port of a host that names none.
func (t *Table) HTTP(verb, host, escapedPath string, impliedPort uint16) *Pattern {
	if t.hosts == nil && t.anyHost == nil {
		return nil
	}
	path := routed(verb, escapedPath)
	p := t.find(verb, host, path, impliedPort, false)
	if p == nil && strings.Contains(path, "%2") {
		// Other routers let a wildcard stand for a segment that is only %2F.
		p = t.find(verb, host, path, impliedPort, true)
	}
	return p
}

func (t *Table) find(verb, host, path string, impliedPort uint16, wildSlash bool) *Pattern {
	if t.hosts != nil && len(host) <= maxHost {
		var space [maxHost]byte
		folded, name := foldHost(space[:0], host)
		if t.impliedPorts && impliedPort != 0 && name == len(folded) {
			folded = strconv.AppendUint(append(folded, ':'), uint64(impliedPort), 10)
		}
		if name < len(folded) {
			if p := t.hosts[string(folded)].find(verb, path, wildSlash); p != nil {
				return p
			}
		}
		if p := t.hosts[string(folded[:name])].find(verb, path, wildSlash); p != nil {
			return p
		}
	}
	return t.anyHost.find(verb, path, wildSlash)
}

// foldHost appends host in lower case, less the final dot of its name. It
// also returns the length of that name, which is where the port begins.
func foldHost(to []byte, host string) (folded []byte, name int) {
	port := ""
	if i := strings.LastIndexByte(host, ':'); i >= 0 && !strings.HasSuffix(host, "]") {
		host, port = host[:i], host[i:]
	}
	for _, c := range []byte(strings.TrimSuffix(host, ".")) {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		to = append(to, c)
	}
	return append(to, port...), len(to)
}

func (v verbs) find(verb, path string, wildSlash bool) *Pattern {
	if v == nil {
		return nil
	}
	if verb == "" { // as in a client's http.Request
		verb = "GET"
	}
	p := v.tree(verb).find(path, wildSlash)
	if p == nil && verb == "HEAD" {
		p = v.tree("GET").find(path, wildSlash)
	}
	if p == nil {
		p = v.tree("").find(path, wildSlash)
	}
	return p
}

// find tries the narrowest branch first. As clashes are refused, the first
// match is the most specific. The path has no leading slash.
func (n *node) find(path string, wildSlash bool) *Pattern {
	if n == nil {
		return nil
	}
	first, rest, more := strings.Cut(path, "/")
	slash := first == "%2F" || first == "%2f"
	wild := !slash || wildSlash
	if path == "" {
		first, wild = finalSlash.text, false
	}
	if p := n.literal(first).follow(rest, more, wildSlash); p != nil {
		return p
	}
	if wild {
		if p := n.wildcard.follow(rest, more, wildSlash); p != nil {
			return p
		}
	}
	return n.tail
}

func (n *node) follow(rest string, more, wildSlash bool) *Pattern {
	if n != nil && !more {
		return n.end
	}
	return n.find(rest, wildSlash)
}

func (n *node) literal(escaped string) *node {
	if n.literals == nil || strings.IndexByte(escaped, '%') < 0 {
		return n.literals[escaped]
	}
	var space [256]byte
	plain := space[:0]
	for i := 0; i < len(escaped); i++ {
		if escaped[i] != '%' {
			plain = append(plain, escaped[i])
			continue
		}
		var c [1]byte
		if read, _ := hex.Decode(c[:], []byte(escaped[i+1:min(i+3, len(escaped))])); read == 0 {
			return n.literals[escaped]
		}
		plain = append(plain, c[0])
		i += 2
	}
	return n.literals[string(plain)]
}
