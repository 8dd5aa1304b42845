//go:build linux

package receiver

import (
	"fmt"

	"go.opentelemetry.io/collector/pdata/plog"

	"github.com/kernelwatch/kernelwatch/internal/eventid"
	"github.com/kernelwatch/kernelwatch/internal/gpu"
)

type xidEvent struct {
	gpu.Xid
	bootID string
}

// cgroup is none: the driver does not say whose work it was.
func (*xidEvent) cgroup() string { return "" }

func (e *xidEvent) record() plog.LogRecord {
	explanation, known := e.Explain()
	severity := plog.SeverityNumberError
	if explanation.Remedy == gpu.NoRemedy || explanation.Remedy == gpu.CheckApplication {
		severity = plog.SeverityNumberWarn
	}
	id := eventid.New(e.bootID, "xid of "+e.UUID, e.Code, uint64(e.Time.UnixNano()))
	record := newRecord("gpu.xid", id, e.Time, severity, e.sentence())
	attributes := record.Attributes()
	attributes.PutInt("gpu.xid.code", int64(e.Code))
	if known {
		attributes.PutStr("gpu.xid.meaning", explanation.Meaning)
		attributes.PutStr("gpu.xid.remedy", string(explanation.Remedy))
	}
	attributes.PutStr("hw.id", e.UUID)
	putStrIfKnown(attributes, "hw.model", e.Model)
	putStrIfKnown(attributes, "hw.pci.address", e.Address)
	putStrIfKnown(attributes, "hw.driver_version", e.DriverVersion)
	putIntIfKnown(attributes, "hw.gpu.mig.instance.id", e.Instance)
	return record
}

var remedyWords = map[gpu.Remedy]string{
	gpu.CheckApplication:   "; look for a bug in the application",
	gpu.RestartApplication: "; restart the application",
	gpu.ResetGPU:           "; drain the GPU and reset it",
	gpu.CheckHardware:      "; have the hardware checked",
	gpu.RebootHost:         "; drain the host and reboot it",
}

func (e *xidEvent) sentence() string {
	who := e.UUID
	if e.Address != "" {
		who += " at " + e.Address
	}
	if instance, ok := e.Instance.Get(); ok {
		who = fmt.Sprintf("MIG instance %d of %s", instance, who)
	}
	if explanation, known := e.Explain(); known {
		return fmt.Sprintf("%s reported Xid %d: %s%s.", who, e.Code, explanation.Meaning, remedyWords[explanation.Remedy])
	}
	return fmt.Sprintf("%s reported Xid %d; look it up in NVIDIA's Xid catalogue.", who, e.Code)
}
