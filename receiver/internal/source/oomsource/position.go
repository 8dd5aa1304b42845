//go:build linux

package oomsource

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/extension/xextension/storage"
	"go.uber.org/zap"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/kernellog"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/receiver/internal/source"
)

// The keys are part of the stored format. The second is used only in a storage extension.
const (
	positionKey        = "kernel_log_position"
	damagedPositionKey = "kernel_log_position.damaged"
)

// positionStore keeps the position in the kernel log.
type positionStore struct {
	env *source.Env
	// client is that of oom.storage. Without it, the position is in the state directory.
	client storage.Client
	// stored is what was found at start.
	stored optional.Value[kernellog.Position]
	// usable is false if what is stored must be left as it is.
	usable bool
}

// openPositionStore returns nil if there is nowhere to keep a position. One is kept without oom.recover too,
// since a later start may have it. It fails only for a wrong configuration: whatever is stored, the kills to come matter more.
func openPositionStore(ctx context.Context, env *source.Env) (*positionStore, error) {
	s, id := &positionStore{env: env}, env.Config.OOM.Storage
	var err error
	if id != nil {
		extension, ok := env.Collector.GetExtensions()[*id].(storage.Extension)
		if !ok && !env.Config.OOM.Recover {
			return nil, nil
		} else if !ok {
			return nil, fmt.Errorf("oom.storage is %q, which is not a storage extension listed under service.extensions", id)
		}
		if s.client, err = extension.GetClient(ctx, component.KindReceiver, env.ID, ""); err != nil {
			s.client = storage.NewNopClient()
		}
	} else if env.State == nil {
		return nil, nil
	}
	if err == nil {
		err = s.load(ctx)
	}
	if s.usable = err == nil; !s.usable {
		s.setProblem("the stored position in the kernel log is left as it is, and no kills are recovered", err)
	}
	return s, nil
}

func (s *positionStore) load(ctx context.Context) (err error) {
	var data []byte
	dir := s.env.State
	if s.client != nil {
		data, err = s.client.Get(ctx, positionKey)
	} else if data, err = dir.Get(positionKey); data == nil && dir.Check() != nil {
		// This may not be the first start: an earlier one could not have stored a position.
		// One without a boot id recovers every kill of this boot.
		s.stored = optional.Of(kernellog.Position{})
	}
	if err != nil || data == nil {
		return err
	}
	position, err := kernellog.ParsePosition(data)
	if errors.Is(err, kernellog.ErrNewerPosition) {
		return health.Errorf(health.Unsupported, "%w", err)
	}
	s.stored = optional.Of(kernellog.Position{}) // after damage, to repeat a kill is better than to lose one
	switch {
	case err == nil:
		s.stored = optional.Of(position)
	case s.client == nil:
		dir.SetAside(positionKey, err)
	default:
		s.env.Health.FileDamaged(health.Errorf(health.Malformed,
			"the position in oom.storage cannot be read, and is kept under the key %s: %w", damagedPositionKey, err))
		return s.client.Set(ctx, damagedPositionKey, data)
	}
	return nil
}

// reached has a position stored once the records so far are safe.
func (s *positionStore) reached(position kernellog.Position) {
	s.env.Events.WhenSafe(positionKey, func(ctx context.Context) error { return s.save(ctx, position) })
}

func (s *positionStore) save(ctx context.Context, position kernellog.Position) error {
	if s.client == nil {
		return s.env.State.Set(positionKey, position.Marshal()) // the queue of records tells of a failing directory
	}
	err := s.client.Set(ctx, positionKey, position.Marshal())
	s.setProblem("the position in the kernel log cannot be stored, so the next start may repeat records", err)
	return err
}

func (s *positionStore) setProblem(what string, err error) {
	if err != nil {
		err = fmt.Errorf("%s: %w", what, err)
	}
	s.env.Health.SetProblem(positionKey, err)
}

// close accepts a nil store.
func (s *positionStore) close(ctx context.Context) {
	if s == nil || s.client == nil {
		return
	}
	if err := s.client.Close(ctx); err != nil {
		s.env.Logger.Warn("oom.storage did not close cleanly", zap.Error(err))
	}
}
