package rpc

import (
	"net/http"
	"strings"
	"sync"

	"github.com/spillway/spillway/internal/match"
)

const (
	// maxUnproven bounds the methods that have a route on their client's word alone.
	maxUnproven = 64
	// maxMethods bounds them all, and maxMethodPath the length of each.
	maxMethods, maxMethodPath = 4096, 512
)

// Methods learns which paths a handler serves as gRPC, gRPC-Web or Connect. A
// client can call any path one of those, and must gain neither a fresh limit, nor a
// series of metrics, nor the exemption of a health check by that.
type Methods struct {
	// standings is keyed by path. It is written only under mu.
	standings sync.Map

	mu              sync.Mutex
	total, unproven int
}

type standing uint8

const (
	// claimed is a method whose first call has not ended.
	claimed standing = iota
	// doubted is one that the handler has never answered in its protocol.
	doubted
	proven
)

// Believes reports whether to take a request's word that it speaks p.
func (m *Methods) Believes(r *http.Request, p Protocol) bool {
	if !mayBeMethod(r.URL.Path, p) {
		return false
	}
	if known, ok := m.standings.Load(r.URL.Path); ok {
		// A first call that is held open must not keep an exemption for the rest.
		return known == proven || known == claimed && !exempt(r.URL.Path)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unproven >= maxUnproven || m.total >= maxMethods {
		return false
	}
	if _, known := m.standings.LoadOrStore(strings.Clone(r.URL.Path), claimed); !known {
		m.total++
		m.unproven++
	}
	return true
}

func mayBeMethod(path string, p Protocol) bool {
	if p == None || len(path) > maxMethodPath || strings.Count(path, "/") != 2 {
		return false
	}
	// Any handler of JSON answers as unary Connect does, which is too little proof
	// for an exemption.
	return p != ConnectUnary || !exempt(path)
}

func exempt(path string) bool { return match.Exempt(strings.TrimPrefix(path, "/")) }

// Learn takes whether the handler answered a request in its protocol.
func (m *Methods) Learn(r *http.Request, p Protocol, served bool) {
	if was, _ := m.standings.Load(r.URL.Path); was == proven || !served && was != claimed || !mayBeMethod(r.URL.Path, p) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	was, known := m.standings.Load(r.URL.Path)
	switch {
	case was == proven || !known && m.total >= maxMethods:
		return
	case !served:
		m.standings.Store(strings.Clone(r.URL.Path), doubted)
		return
	case known:
		m.unproven--
	default:
		m.total++
	}
	m.standings.Store(strings.Clone(r.URL.Path), proven)
}
