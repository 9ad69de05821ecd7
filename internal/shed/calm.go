package shed

// Calm reports that priorities make no difference just now, so that a caller
// need not pay to find out a call's.
func (s *Shedder) Calm() bool { return s.episode.Load() == 0 && !s.yielding.Load() }
