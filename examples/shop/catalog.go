package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/sqlmw"
)

// catalog is a gRPC service in front of a database and an outside price API.
// The lines that it has for Spillway's sake are marked.
type catalog struct {
	engine   *policy.Engine // Spillway
	server   *grpc.Server
	database *sql.DB
	prices   *http.Client
}

func newCatalog(env environment) (*catalog, error) {
	engine, err := policy.Open(env.policyFile, env.options...) // Spillway
	if err != nil {
		return nil, err
	}
	c := &catalog{
		engine:   engine,                                                                              // Spillway
		server:   grpc.NewServer(append(grpcint.ServerOptions(engine), env.traces.ServerOption())...), // Spillway
		prices:   &http.Client{Transport: httpmw.Transport(engine, env.network)},                      // Spillway
		database: sql.OpenDB(sqlmw.Connector(engine, "db", newDriver(env.network))),                   // Spillway
	}
	c.database.SetMaxOpenConns(databaseConns)
	registerCatalog(c.server, c)
	return c, nil
}

func (c *catalog) close() {
	c.server.Stop()
	c.database.Close()
	c.engine.Close() // Spillway
}

// listing is all that is known of a product.
type listing struct {
	name string
	// cents is nil if there is no price.
	cents *float64
	// nameFrom and priceFrom name the fallback that answered, if one did.
	nameFrom, priceFrom string
}

// product answers for a page, which may show an old price or none.
func (c *catalog) product(ctx context.Context, id string) (*structpb.Struct, error) {
	l, err := c.lookUp(ctx, id)
	if err != nil {
		return nil, err
	}
	fields := map[string]any{"id": id, "name": l.name, "cents": nil}
	if l.cents != nil {
		fields["cents"] = *l.cents
	}
	if fallback := cmp.Or(l.priceFrom, l.nameFrom); fallback != "" {
		_ = grpc.SetHeader(ctx, metadata.Pairs("x-fallback", fallback)) // Spillway
	}
	return structpb.NewStruct(fields)
}

// quote answers for an order, with today's price or with none.
func (c *catalog) quote(ctx context.Context, id string) (*structpb.Struct, error) {
	l, err := c.lookUp(ctx, id)
	if err != nil {
		return nil, err
	}
	if l.cents == nil || l.priceFrom != "" {
		return &structpb.Struct{}, nil
	}
	return structpb.NewStruct(map[string]any{"cents": *l.cents})
}

// nameOf returns "" if there is no such product.
func (c *catalog) nameOf(ctx context.Context, id string) (name string, err error) {
	err = c.database.QueryRowContext(ctx, productQuery, id).Scan(&name)
	if errors.Is(err, sql.ErrNoRows) {
		return "", nil
	}
	return name, err
}

func (c *catalog) lookUp(ctx context.Context, id string) (listing, error) {
	// Rows cannot be served stale, but what was read from them can.
	query := func(ctx context.Context) (string, error) { return c.nameOf(ctx, id) }
	name, served, err := policy.DoWith(ctx, c.engine, "product.name", query, policy.Options[string]{Key: id}) // Spillway
	if err != nil {
		return listing{}, status.Error(codes.Unavailable, "the database did not answer")
	}
	if name == "" {
		return listing{}, status.Error(codes.NotFound, "there is no such product")
	}
	var price struct{ Cents *float64 }
	header, err := fetchJSON(ctx, c.prices, http.MethodGet, "http://"+pricesHost+"/v1/prices/"+url.PathEscape(id), &price)
	if err != nil {
		return listing{}, status.Error(codes.Unavailable, "the price API did not answer")
	}
	return listing{name, price.Cents, string(served.Kind), header.Get("X-Fallback")}, nil // Spillway
}
