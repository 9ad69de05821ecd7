// Package etcdx is a config centre on etcd.
//
// A running service follows its policy through a [Source], given to
// [policy.Follow]. Operators change it through a [Centre], or through the
// spillway command, which wraps one. Every change is a numbered [Version] that
// is kept for good, and can be compared with, or rolled back to.
package etcdx
