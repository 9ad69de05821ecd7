package config

import (
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/yamlfile/keys"
)

// ReplicasDNS, as the one entry of Rule.Replicas, means every address of the host.
const ReplicasDNS = "dns"

// Bounds on the lists of one rule.
const (
	mostReplicas = 1000
	mostFailover = 8
)

func (v *ruleValidator) replicas() {
	key, list := v.key+".replicas", v.own.Replicas
	switch {
	case len(list) == 0:
	case v.protocol == GRPC:
		v.refuse(key, "a gRPC connection finds its replicas through its target; remove this, and dial with grpcint.Balanced()")
	case v.protocol == Func:
		v.refuse(key, "only an http rule has replicas; remove it")
	case len(list) == 1 && list[0] == ReplicasDNS:
	case v.namesOneHost(key):
		v.addresses(key, list, mostReplicas, isHostPort, "is not a replica; write `dns` alone, or a list of host:port such as 10.0.0.7:8080")
	}
}

func (v *ruleValidator) failover() {
	key, list := v.key+".failover", v.own.Failover
	switch {
	case len(list) == 0:
	case v.protocol == Func:
		v.refuse(key, "only an http or a grpc rule can fail over; remove it, or use a fallback")
	case v.protocol == GRPC:
		v.addresses(key, list, mostFailover, isHostPort, "is not an address; write host:port, as in eu.example.com:443")
	case v.namesOneHost(key):
		v.addresses(key, list, mostFailover, isBaseURL, "is not a base URL; write one such as https://eu.example.com, with no user, query or fragment")
	}
}

// namesOneHost keeps one host's calls, and their credentials, from going to the
// addresses of another.
func (v *ruleValidator) namesOneHost(key string) bool {
	var hosts []string
	for _, text := range v.own.HTTP {
		p, err := match.ParseHTTP(text)
		if err != nil {
			return false // It has been reported.
		}
		hosts = append(hosts, p.Host)
	}
	hosts = slices.Compact(hosts)
	if len(hosts) == 1 && hosts[0] != "" {
		return true
	}
	v.refuse(key, "lists where the calls to one host may go; put it in a rule whose patterns all name that host, as in `http: api.example.com/`")
	return false
}

func (v *ruleValidator) addresses(key string, list []string, most int, valid func(string) bool, advice string) {
	if len(list) > most {
		v.refuse(key, "holds %d entries, and the most is %d", len(list), most)
		return
	}
	for i, address := range list {
		if strings.Contains(address, "@") { // It may hold a password, which must not reach the log.
			v.refuse(keys.Item(key, i), "%s", advice)
		} else if !valid(address) {
			v.refuse(keys.Item(key, i), "%q %s", address, advice)
		} else if slices.Index(list, address) < i {
			v.refuse(keys.Item(key, i), "%q is listed twice; keep one", address)
		}
	}
}

func isHostPort(address string) bool {
	_, port, err := net.SplitHostPort(address)
	return err == nil && port != "" && !strings.Contains(address, "/") && isBaseURL("http://"+address)
}

func isBaseURL(text string) bool {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.ContainsAny(text, "?#,* ") {
		return false
	}
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	return u.Port() == "" || err == nil && port > 0
}
