package match

// IsPrefix reports whether an HTTP pattern matches every path below its own.
func (p *Pattern) IsPrefix() bool {
	return len(p.segments) > 0 && p.segments[len(p.segments)-1].kind == tail
}
