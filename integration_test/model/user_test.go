package model_test

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"
)

// workerUser is whose credentials the queue's worker has.
const workerUser = "worker"

type userKey struct{}

// identify returns the context and headers that say whose request this is.
func (d *draw) identify(ctx context.Context, req request) (context.Context, http.Header) {
	header := http.Header{headerID: {strconv.Itoa(req.id)}}
	if req.replay {
		header.Set(headerReplay, "yes")
	}
	switch d.credential {
	case ownHeader:
		header.Set(headerUser, req.user)
	case bearer:
		header.Set("Authorization", "Bearer "+req.user)
	case cookie:
		header.Set("Cookie", "user="+req.user)
	case addedBelow:
		ctx = context.WithValue(ctx, userKey{}, req.user)
	}
	return ctx, header
}

// headersBelow returns what a client adds after Spillway has seen the request.
func headersBelow(ctx context.Context, worker bool) http.Header {
	if worker {
		return http.Header{headerReplay: {"yes"}}
	}
	user, ok := ctx.Value(userKey{}).(string)
	if !ok {
		return nil
	}
	return http.Header{headerUser: {user}}
}

// requestFrom reads what identify and headersBelow wrote.
func requestFrom(header func(name string) string) request {
	id, _ := strconv.Atoi(header(headerID))
	user := cmp.Or(header(headerUser), strings.TrimPrefix(header("Authorization"), "Bearer "), strings.TrimPrefix(header("Cookie"), "user="), workerUser)
	return request{id: id, user: user, replay: header(headerReplay) != ""}
}
