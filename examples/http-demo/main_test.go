package main

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/spillway/spillway/examples/internal/story"
	"github.com/spillway/spillway/examples/internal/storytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var demo = story.Demo{Policy: policyFile, Start: start}

func TestStory(t *testing.T) {
	storytest.Story(t, demo, storytest.Statuses{
		OK: "200 OK", NotFound: "404 Not Found", Limited: "429 Too Many Requests", Down: "503 Service Unavailable",
	})
}

func TestRejectsAndTripsReachJaeger(t *testing.T) { storytest.Jaeger(t, demo, "http-demo") }
