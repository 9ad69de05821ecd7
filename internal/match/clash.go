package match

// shelves files each HTTP pattern under each of its segments, so that a new one
// is compared with the few that could overlap it, and not with all.
type shelves map[shelf][]*Pattern

type shelf struct {
	host     string
	position int // or everyPattern
	segment  segment
}

const everyPattern = -1

func (s *shelves) add(p *Pattern) {
	if *s == nil {
		*s = shelves{}
	}
	file := func(at shelf) { (*s)[at] = append((*s)[at], p) }
	file(shelf{host: p.Host, position: everyPattern})
	for i, part := range p.segments {
		if part.kind != literal {
			part.text = "" // a wildcard's name does not matter
		}
		file(shelf{p.Host, i, part})
	}
}

// clash returns a pattern that shares a request with p, and is neither wider
// nor narrower.
func (s shelves) clash(p *Pattern) *Pattern {
	for _, patterns := range s.candidates(p) {
		for _, q := range patterns {
			if p.Overlaps(q) && p.Covers(q) == q.Covers(p) {
				return q
			}
		}
	}
	return nil
}

// candidates picks the literal of p that the fewest patterns can match: those
// with that literal or a wildcard in its position, or a tail at or before it.
func (s shelves) candidates(p *Pattern) [][]*Pattern {
	best := [][]*Pattern{s[shelf{host: p.Host, position: everyPattern}]}
	fewest := len(best[0])
	var tails [][]*Pattern
	inTails := 0
	for i, part := range p.segments {
		if ending := s[shelf{p.Host, i, segment{kind: tail}}]; len(ending) > 0 {
			tails, inTails = append(tails, ending), inTails+len(ending)
		}
		same, wild := s[shelf{p.Host, i, part}], s[shelf{p.Host, i, segment{kind: wildcard}}]
		if n := len(same) + len(wild) + inTails; part.kind == literal && n < fewest {
			best, fewest = append([][]*Pattern{same, wild}, tails...), n
		}
	}
	return best
}
