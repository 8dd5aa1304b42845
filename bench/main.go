//go:build linux

// Command bench measures what kernelwatch costs, beside its peers, and judges that by its targets.
// It runs in the repository's root.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// session is one run of the benchmark.
type session struct {
	report
	ours, hostmetrics, load string
	repeats, scrapes        int
}

type row struct {
	name    string
	measure func(*session, context.Context) error
}

var rows = []row{
	{"processes", (*session).processes},
	{"processes-otlp", (*session).processesOverOTLP},
	{"defaults", (*session).defaults},
	{"node", (*session).node},
	{"cgroups", (*session).cgroups},
	{"sockets", (*session).sockets},
	{"namespaces", (*session).namespaces},
	{"hooks", (*session).hooks},
	{"delivery", (*session).delivery},
	{"memory", (*session).memory},
	{"more-processes", (*session).moreProcesses},
	{"more-threads", (*session).moreThreads},
	{"more-cgroups", (*session).moreCgroups},
	{"more-sockets", (*session).moreSockets},
}

func main() {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	s := &session{report: report{out: os.Stdout}}
	flag.StringVar(&s.ours, "ours", "bin/otelcol-kernelwatch", "the kernelwatch collector, for the rows that need no guest")
	flag.StringVar(&s.hostmetrics, "hostmetrics", ".tools/otelcol-hostmetrics", "a collector with the hostmetrics receiver")
	flag.StringVar(&s.load, "load", ".tools/bench-load", "testdata/load.c, compiled")
	flag.IntVar(&s.repeats, "repeats", 3, "values for each figure")
	// 18 covers whole cycles of what is read only every 3rd, 6th or 18th time.
	flag.IntVar(&s.scrapes, "scrapes", 18, "scrapes for each value, in the rows that need no guest")
	only := flag.String("only", strings.Join(names, ","), "the rows to run")
	hold := flag.Int(holdFlag, 0, "be a helper that holds so many sockets")
	flag.Parse()
	selected := strings.Split(*only, ",")
	if s.repeats < 1 || s.scrapes < 1 || slices.ContainsFunc(selected, func(name string) bool { return !slices.Contains(names, name) }) {
		flag.Usage()
		os.Exit(2)
	}

	if *hold > 0 {
		if err := holdSockets(context.Background(), *hold); err != nil {
			fmt.Fprintln(os.Stderr, "bench:", err)
			os.Exit(1)
		}
	} else if !s.run(selected) {
		os.Exit(1)
	}
}

// run reports whether every row could be measured, and met its targets.
func (s *session) run(selected []string) bool {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, r := range rows {
		if !slices.Contains(selected, r.name) {
			continue
		}
		s.begin(r.name)
		began, err := time.Now(), ctx.Err()
		if err == nil {
			err = r.measure(s, ctx)
		}
		s.end(time.Since(began), err)
	}
	return s.summarise()
}
