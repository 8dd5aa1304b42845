//go:build linux

package gpusource

import (
	"context"
	"errors"
	"fmt"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/kernellog"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/receiver/internal/source"
)

// positionKey is part of the stored format. Its value has the form of the position of
// kills, but is kept apart, since either source may be off or behind the other.
const positionKey = "xid_position"

// keepPosition returns the LogFrom and the LogReached of gpu.Options.
func keepPosition(env *source.Env) (from optional.Value[uint64], reached func(next uint64)) {
	from, err := loadPosition(env)
	if err != nil {
		env.Health.SetProblem(positionKey, fmt.Errorf("%s is left as it is, and no Xids are recovered: %w", positionKey, err))
		return from, nil
	}
	return from, func(next uint64) {
		data := kernellog.Position{BootID: env.Host.BootID, NextSequence: next}.Marshal()
		// The queue of records tells of a failing directory.
		env.Events.WhenSafe(positionKey, func(context.Context) error { return env.State.Set(positionKey, data) })
	}
}

// loadPosition returns none for a first start. Where it cannot know, to repeat this boot's Xids is better than to lose one.
func loadPosition(env *source.Env) (from optional.Value[uint64], err error) {
	data, err := env.State.Load(positionKey)
	if err != nil {
		return from, err
	}
	if data == nil {
		if env.State.Check() != nil { // an earlier start could not have stored one
			from = optional.Of[uint64](0)
		}
		return from, nil
	}
	position, err := kernellog.ParsePosition(data)
	switch {
	case errors.Is(err, kernellog.ErrNewerPosition):
		return from, health.Errorf(health.Unsupported, "%w", err)
	case err != nil:
		env.State.SetAside(positionKey, err)
	case position.BootID == env.Host.BootID:
		return optional.Of(position.NextSequence), nil
	}
	return optional.Of[uint64](0), nil
}
