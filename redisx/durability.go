package redisx

import (
	"context"
	"strings"
)

// warnOfLoss names the settings of Redis under which the queue can lose calls.
// Redis's own defaults are among them.
func (w *worker) warnOfLoss(ctx context.Context) {
	// A server that will not say may be sound, so an error is no cause to warn.
	reply, _ := w.spool.run(ctx, settingsScript.command(1, w.streams.calls))
	info, _ := reply.(string)
	var needs []string
	if strings.Contains(info, "aof_enabled:0") {
		needs = append(needs, "appendonly yes")
	}
	if strings.Contains(info, "maxmemory_policy:allkeys-") {
		needs = append(needs, "maxmemory-policy noeviction")
	}
	if needs != nil {
		w.log.Warn("spillway: Redis is set up so that it can lose queued calls", "needs", strings.Join(needs, ", "))
	}
}
