package process

import (
	"slices"
	"strings"
)

// SetRule names the set of the processes that it matches.
type SetRule struct {
	Name string
	Matcher
}

// Rules say what becomes of each process.
type Rules struct {
	// Include have series of their own. Exclude are left out, whatever else matches them.
	Include, Exclude Matchers
	// The first of Sets that matches holds.
	Sets []SetRule
}

// verdict is what Rules say of a process, as of a Revision.
type verdict struct {
	setName string
	// ruled says that setName is a rule's.
	ruled, included, excluded bool
	excludedAsOf, sortedAsOf  uint64
}

// sortingNeeds are the parts that sort looks at.
func (r *Rules) sortingNeeds() Parts {
	parts := r.Include.needs()
	for i := range r.Sets {
		parts |= r.Sets[i].needs()
	}
	return parts
}

func (r *Rules) excludes(p *Process) bool {
	if p.excludedAsOf != p.Revision {
		// In this order the Boolean's store is not the first to its page, which QEMU 7.2 can get wrong.
		p.excludedAsOf = p.Revision
		p.excluded = r.Exclude.Match(&p.Description)
	}
	return p.excluded
}

func (r *Rules) sort(p *Process) {
	if p.sortedAsOf == p.Revision {
		return
	}
	p.included, p.setName, p.sortedAsOf = r.Include.Match(&p.Description), defaultSetName(p), p.Revision
	rule := slices.IndexFunc(r.Sets, func(rule SetRule) bool { return rule.matches(&p.Description) })
	if p.ruled = rule >= 0; p.ruled {
		p.setName = r.Sets[rule].Name
	}
}

// defaultSetName folds kernel threads, which have a name for each CPU, device or job.
func defaultSetName(p *Process) string {
	switch {
	case p.Name == "":
		return overflowName
	case !p.KernelThread:
		return p.Name
	}
	for _, family := range [...]string{"kworker", "ksoftirqd", "kswapd", "kcompactd"} {
		if strings.HasPrefix(p.Name, family) {
			return family
		}
	}
	return "kthread"
}
