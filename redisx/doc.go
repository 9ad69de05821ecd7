// Package redisx keeps in Redis what the instances of a service share: a
// [Store] for limits with `scope: cluster`, and a [Spool] for the calls that
// `fallback: {queue: …}` puts off. [Hook] protects a program's own commands.
//
// A store and a spool take any go-redis client, for a single server, Sentinel or
// Redis Cluster, and need Redis 6.2 or Valkey. They bound their own waits and never
// let the client repeat a command, whatever its options. The client stays
// yours to close, after the engine.
package redisx
