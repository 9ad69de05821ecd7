// Package policy is Spillway's front door. It loads a policy, and returns the
// [Engine] that enforces it: deadlines, retries, circuit breakers, rate limiting,
// load shedding and fallbacks.
//
// # Start
//
// A program opens one engine, and hands it to an adapter for each transport:
//
//	engine, err := policy.Open("spillway.yaml")
//	if err != nil {
//		return err
//	}
//	defer engine.Close()
//
//	client := &http.Client{Transport: httpmw.Transport(engine, nil)}
//	handler := httpmw.Middleware(engine)(mux)
//	server := grpc.NewServer(grpcint.ServerOptions(engine)...)
//
// A file of just {} gives the defaults, under which a program is no worse off
// than without Spillway. [Open] follows the file, so an edit takes effect within
// a second, and a bad one leaves the last good policy in force. [Follow] does the
// same for another [Source], such as etcd. [New] takes a [Config] written in Go.
//
// # Rules
//
// The policy has an inbound section for the calls that the program answers, and
// an outbound one for those that it makes. The most specific rule that matches a
// call governs it, and inherits from its section's defaults:
//
//	inbound:
//	  rules:
//	    - {http: "GET /products/{id}", limits: [{rate: 20/s, per: ip}]}
//	outbound:
//	  rules:
//	    - {func: search.*, timeout: 500ms, idempotent: true}
//
// # Any other call
//
// [Do] runs a function under the rule that matches its name:
//
//	hits, err := policy.Do(ctx, engine, "search.query", query)
//
// [DoWith] adds what only the caller knows, such as a key for stale answers or
// a default. To protect a whole transport, see package adapter.
//
// # Rejections
//
// A call that this process refuses was never sent, and its error is a
// *[Rejection]. Pass it to httpmw.Error, or return it from a gRPC handler, and
// your own caller is told not to retry.
//
// # Watching
//
// [WithObserver] reports each rejection, retry and trip as an [Event]; package
// otelx turns those into spans and metrics. [Engine.Status] is a snapshot of
// counts and states, which package admin shows as a page.
package policy
