package route

import (
	"net/http"
	"strings"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/wire/rpc"
)

// viaGET names the route of a method's calls by GET, which Connect keeps for methods
// that only read. It is apart, so that a GET cannot vouch for a POST.
const viaGET = http.MethodGet

// rpcMethod returns the pkg.Service/Method of an HTTP call that is to be routed
// as gRPC, or "". matched is the `http:` pattern that it has, if any.
//
// An inbound call's headers are its client's to choose, so they never take it from
// one rule to another: only its path does.
func (s *Section) rpcMethod(direction config.Direction, call *contract.Call, matched *match.Pattern) string {
	if !call.RPC && !s.patterns.HasGRPC() || matched != nil && matched.Path != "/" ||
		call.Method != http.MethodPost && call.Method != http.MethodGet {
		return ""
	}
	prefix, method := rpc.Method(call.Path)
	if method == "" || prefix != "" && (direction == config.Inbound || !call.RPC) {
		return ""
	}
	service, _, _ := strings.Cut(method, "/")
	if s.patterns.GRPC(method) != nil || call.RPC && matched == nil && strings.Contains(service, ".") {
		return method
	}
	return ""
}
