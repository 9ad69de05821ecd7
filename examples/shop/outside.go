package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// This file plays what the shop depends on but does not own: a database, a
// price API and a loyalty service. None of them knows of Spillway.

const (
	databaseHost = "database.test"
	pricesHost   = "prices.test"
	loyaltyHost  = "loyalty.test"

	products = 1000
	// The database can answer about 750 queries a second.
	databaseWorkers = 15
	queryTime       = 20 * time.Millisecond
)

// row is a product in the database. The zero row means that there is none.
type row struct{ Name string }

func newDatabase() http.Handler {
	workers := make(chan struct{}, databaseWorkers)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-r.Context().Done():
			return
		case workers <- struct{}{}:
		}
		time.Sleep(queryTime)
		<-workers
		var found row
		if n, ok := productNumber(r.FormValue("id")); ok {
			found.Name = fmt.Sprintf("Sandbag no. %d", n)
		}
		writeJSON(w, http.StatusOK, found)
	})
}

func productNumber(id string) (int, bool) {
	n, err := strconv.Atoi(id)
	return n, err == nil && n >= 1 && n <= products && strconv.Itoa(n) == id
}

func priceOf(product int) int { return 400 + 25*product }

func newPriceAPI() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/prices/{id}", func(w http.ResponseWriter, r *http.Request) {
		if n, ok := productNumber(r.PathValue("id")); ok {
			writeJSON(w, http.StatusOK, map[string]int{"cents": priceOf(n)})
			return
		}
		http.NotFound(w, r)
	})
	return mux
}

// newLoyalty notes each order that it credits in ledger.
func newLoyalty(ledger *sync.Map) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /credits/{order}", func(w http.ResponseWriter, r *http.Request) {
		ledger.Store(r.PathValue("order"), true)
		writeJSON(w, http.StatusOK, map[string]bool{"credited": true})
	})
	return mux
}

// fetchJSON makes a request with no body, and decodes the answer.
func fetchJSON(ctx context.Context, client *http.Client, method, url string, answer any) (http.Header, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", req.URL.Host, resp.Status)
	}
	return resp.Header, json.NewDecoder(resp.Body).Decode(answer)
}
