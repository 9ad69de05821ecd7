package check

// order notes a queue whose calls are ordered by their whole method. What a rule
// inherits is noted where it is written.
func (c *checker) order(r *rule) {
	if r.Fallback == nil || r.Fallback.Queue == nil || r.Fallback.Queue.Order != "" || len(r.GRPC)+len(r.Func) == 0 {
		return
	}
	key := r.key
	if r.own.Fallback == nil || r.own.Fallback.Queue == nil {
		key = "outbound.defaults"
	}
	c.note(Order, r.service.written.Locate(key+".fallback.queue"), "%v is ordered by its whole method, so its queue replays one call "+
		"at a time, and one that fails holds up the rest; name the resource, as in `order: field:user_id` or `order: given`, or write `order: off`", r)
}
