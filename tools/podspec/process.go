package main

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/capability"
	oci "github.com/opencontainers/runtime-spec/specs-go"
	core "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func (n *node) process(pod *core.PodSpec) (*oci.Process, error) {
	container := &pod.Containers[0]
	security := container.SecurityContext
	variables, err := n.variables(container)
	if err != nil {
		return nil, err
	}
	capabilities, err := capabilitiesOf(security)
	if err != nil {
		return nil, err
	}
	if security.RunAsUser == nil && n.image.User != "" {
		return nil, errors.New("podspec does not model an image's user")
	}
	p := &oci.Process{
		Cwd:  "/",
		Args: slices.Clone(n.image.Entrypoint),
		User: oci.User{UID: uint32(ptr.Deref(security.RunAsUser, 0))},
		// None is inheritable or ambient.
		Capabilities:    &oci.LinuxCapabilities{Bounding: capabilities, Permitted: capabilities, Effective: capabilities},
		NoNewPrivileges: !ptr.Deref(security.AllowPrivilegeEscalation, true),
		OOMScoreAdj:     new(oomScoreAdj(pod)),
	}
	for _, arg := range container.Args {
		p.Args = append(p.Args, expand(arg, variables))
	}
	if container.Args == nil {
		p.Args = append(p.Args, n.image.Cmd...)
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		p.Env = append(p.Env, name+"="+variables[name])
	}
	return p, nil
}

func (n *node) variables(container *core.Container) (map[string]string, error) {
	inherited := n.image.Env
	if container.EnvFrom != nil {
		inherited = slices.Concat(inherited, n.secret)
	}
	variables := make(map[string]string)
	for _, pair := range inherited {
		name, value, _ := strings.Cut(pair, "=")
		variables[name] = value
	}
	for _, variable := range container.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
			variables[variable.Name] = expand(variable.Value, variables)
		case from.FieldRef != nil && from.FieldRef.FieldPath == "spec.nodeName":
			variables[variable.Name] = n.name
		default:
			return nil, fmt.Errorf("podspec does not model the source of %s", variable.Name)
		}
	}
	return variables, nil
}

var reference = regexp.MustCompile(`\$\(\w+\)`)

// expand leaves a $(NAME) that is not defined as it is.
func expand(text string, variables map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if value, defined := variables[match[2:len(match)-1]]; defined {
			return value
		}
		return match
	})
}

func capabilitiesOf(security *core.SecurityContext) (names []string, err error) {
	if ptr.Deref(security.Privileged, false) {
		all, err := capability.ListSupported()
		for _, c := range all {
			names = append(names, "CAP_"+strings.ToUpper(c.String()))
		}
		return names, err
	}
	if security.Capabilities == nil || !slices.Contains(security.Capabilities.Drop, "ALL") {
		return nil, errors.New("podspec does not model a runtime's default capabilities")
	}
	for _, name := range security.Capabilities.Add {
		names = append(names, "CAP_"+string(name))
	}
	return names, nil
}

// oomScoreAdj takes the worst value for a pod that is neither node-critical nor Guaranteed.
func oomScoreAdj(pod *core.PodSpec) int {
	resources := pod.Containers[0].Resources
	fixed := func(name core.ResourceName) bool {
		limit, limited := resources.Limits[name]
		return limited && limit.Equal(resources.Requests[name])
	}
	if pod.PriorityClassName == "system-node-critical" || fixed(core.ResourceCPU) && fixed(core.ResourceMemory) {
		return -997
	}
	return 1000
}
