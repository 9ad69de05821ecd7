package main

import (
	"encoding/json"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// storefront is the HTTP service that shoppers use. The lines that it has for
// Spillway's sake are marked, here and in orders.go.
type storefront struct {
	engine  *policy.Engine // Spillway
	handler http.Handler
	catalog catalogClient
	loyalty *http.Client
	orders  orderBook
}

func newStorefront(env environment, names resolver.Builder) (*storefront, error) {
	engine, err := policy.Open(env.policyFile, env.options...) // Spillway
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	s := &storefront{
		engine:  engine,                                                         // Spillway
		handler: httpmw.Middleware(engine)(mux),                                 // Spillway
		loyalty: &http.Client{Transport: httpmw.Transport(engine, env.network)}, // Spillway
	}
	mux.HandleFunc("GET /products/{id}", s.showProduct)
	mux.HandleFunc("GET /products/{id}/reviews", s.showReviews)
	mux.Handle("GET /photos/{id}", newPhotos())
	mux.HandleFunc("POST /orders", s.placeOrder)
	mux.HandleFunc("GET /orders/{id}", s.showOrder)

	dial := append(grpcint.DialOptions(engine), grpcint.Balanced()) // Spillway
	dial = append(dial, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithResolvers(names), env.traces.DialOption())
	s.catalog.ClientConn, err = grpc.NewClient(catalogTarget, dial...)
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *storefront) close() {
	if s.catalog.ClientConn != nil {
		s.catalog.Close()
	}
	s.engine.Close() // Spillway
}

func (s *storefront) showProduct(w http.ResponseWriter, r *http.Request) {
	var header metadata.MD
	product, err := s.catalog.call(r.Context(), methodProduct, r.PathValue("id"), grpc.Header(&header))
	if err != nil {
		writeError(w, err)
		return
	}
	w.Header()["X-Fallback"] = header.Get("x-fallback") // Spillway
	writeJSON(w, http.StatusOK, product.AsMap())
}

func (s *storefront) showReviews(w http.ResponseWriter, r *http.Request) {
	writeJSON(w, http.StatusOK, map[string]any{"product": r.PathValue("id"), "reviews": []string{"Kept the water out."}})
}

func writeError(w http.ResponseWriter, err error) {
	if status.Code(err) == codes.NotFound {
		http.Error(w, "There is no such product.", http.StatusNotFound)
		return
	}
	httpmw.Error(w, err) // Spillway
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The caller may have gone.
}
