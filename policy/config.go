package policy

import "github.com/spillway/spillway/config"

// Config is a whole policy. The zero Config means the defaults. [Parse] reads
// one from a file, and its parts are named here so that it can be written in Go.
type Config = config.Config

// ConfigError is the error of [Parse], [New] and [Engine.Apply]. It lists every
// fault in the policy, each with its place.
type ConfigError = config.Error

// Parse reads and validates a policy in YAML or JSON.
func Parse(data []byte) (Config, error) { return config.Parse(data) }

// ParseFile is [Parse], with a name for errors to give as the file. It does not
// open that file.
func ParseFile(name string, data []byte) (Config, error) { return config.ParseFile(name, data) }

// The parts of a [Config]. Package config describes them.
type (
	Trust        = config.Trust
	Cluster      = config.Cluster
	Section      = config.Section
	Rule         = config.Rule
	Limit        = config.Limit
	Tier         = config.Tier
	Bulkhead     = config.Bulkhead
	Results      = config.Results
	Retry        = config.Retry
	Hedge        = config.Hedge
	Breaker      = config.Breaker
	Fallback     = config.Fallback
	Static       = config.Static
	Queue        = config.Queue
	Order        = config.Order
	Fault        = config.Fault
	Override     = config.Override
	Accept       = config.Accept
	Place        = config.Place
	Problem      = config.Problem
	Toggle       = config.Toggle
	Ratio        = config.Ratio
	Rate         = config.Rate
	Delay        = config.Delay
	Priority     = config.Priority
	Mode         = config.Mode
	Algorithm    = config.Algorithm
	Scope        = config.Scope
	StoreFailure = config.StoreFailure
	Force        = config.Force
	Key          = config.Key
	Direction    = config.Direction
	Protocol     = config.Protocol
)

// The values that the keys of a [Config] take, and its bounds.
const (
	On          = config.On
	Off         = config.Off
	Auto        = config.Auto
	DefaultRule = config.DefaultRule

	MaxSize  = config.MaxSize
	MaxRules = config.MaxRules

	Low      = config.Low
	Normal   = config.Normal
	High     = config.High
	Critical = config.Critical

	Enforce = config.Enforce
	Shadow  = config.Shadow

	TokenBucket   = config.TokenBucket
	LeakyBucket   = config.LeakyBucket
	SlidingWindow = config.SlidingWindow
	FixedWindow   = config.FixedWindow

	Local       = config.Local
	ClusterWide = config.ClusterWide

	ShareRate = config.ShareRate
	AllowAll  = config.AllowAll
	RefuseAll = config.RefuseAll

	ForceOpen   = config.ForceOpen
	ForceClosed = config.ForceClosed
	ForceOff    = config.ForceOff

	PerMethod = config.PerMethod
	PerRule   = config.PerRule
	PerIP     = config.PerIP
	PerCaller = config.PerCaller

	Unordered  = config.Unordered
	OrderGiven = config.OrderGiven

	Inbound  = config.Inbound
	Outbound = config.Outbound

	HTTP = config.HTTP
	GRPC = config.GRPC
	Func = config.Func
)

// Unix stands for the peers of a unix socket, in a [Trust].
var Unix = config.Unix
