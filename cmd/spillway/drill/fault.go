package drill

import (
	"fmt"
	"time"
)

// Fault is what happens to a dependency.
type Fault struct {
	// Delay holds each call back. With none, the dependency is dead.
	Delay time.Duration
	// Until is when the fault is due to end.
	Until time.Time
}

// Injector brings faults to one dependency, one at a time.
type Injector interface {
	// Inject starts a fault, which lasts until end is called. It must not
	// outlast Until if this process dies first.
	Inject(Fault) (end func() error, err error)
}

// Injectors prepares one for each of the plan's dependencies, and starts the
// proxies among them. Call stop when the drills are over.
func (p *Plan) Injectors() (byName map[string]Injector, stop func(), err error) {
	byName = map[string]Injector{}
	var proxies []*Proxy
	stop = func() {
		for _, proxy := range proxies {
			proxy.Close()
		}
	}
	for _, name := range names(p.Dependencies) {
		if dep := p.Dependencies[name]; dep.Policy != "" {
			byName[name], err = newPolicyFile(dep.Policy, dep.Rule)
		} else {
			var proxy *Proxy
			proxy, err = StartProxy(dep.Listen, dep.Upstream)
			if err == nil {
				byName[name], proxies = proxy, append(proxies, proxy)
			}
		}
		if err != nil {
			stop()
			return nil, nil, fmt.Errorf("dependencies.%s: %w", name, err)
		}
	}
	return byName, stop, nil
}
