package main

import (
	"net/http"
	"time"
)

// The storefront can resize about 100 photos a second. No policy says so.
const (
	photoWorkers = 2
	resizeTime   = 20 * time.Millisecond
)

func newPhotos() http.Handler {
	workers := make(chan struct{}, photoWorkers)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-r.Context().Done():
			return
		case workers <- struct{}{}:
		}
		time.Sleep(resizeTime)
		<-workers
		writeJSON(w, http.StatusOK, map[string]string{"photo": r.PathValue("id")})
	})
}
