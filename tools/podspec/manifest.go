package main

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// readPod builds a kustomization, decodes each object strictly, and returns the DaemonSet's pod.
func readPod(dir string) (*core.PodSpec, error) {
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir)
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(core.AddToScheme(scheme), apps.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	var pod *core.PodSpec
	for _, resource := range resources.Resources() {
		object, _, err := decoder.Decode([]byte(resource.MustYaml()), nil, nil)
		if err != nil {
			return nil, err
		}
		if set, ok := object.(*apps.DaemonSet); ok {
			pod = &set.Spec.Template.Spec
		}
	}
	if pod == nil || len(pod.Containers) != 1 || pod.Containers[0].SecurityContext == nil {
		return nil, errors.New("it needs a DaemonSet with one container, which has a securityContext")
	}
	return pod, checkModelled(pod)
}

// checkModelled refuses a field that translate would pass over, so that a test
// cannot pass for a pod that a node would run differently. The guests have
// neither AppArmor profiles nor SELinux.
func checkModelled(pod *core.PodSpec) error {
	container := pod.Containers[0]
	problems := []error{
		onlySets(*pod, "Containers", "Volumes", "HostPID", "PriorityClassName", "AutomountServiceAccountToken", "EnableServiceLinks", "NodeSelector", "Tolerations"),
		onlySets(container, "Name", "Image", "ImagePullPolicy", "Args", "Env", "EnvFrom", "SecurityContext", "Resources", "ReadinessProbe", "VolumeMounts"),
		onlySets(*container.SecurityContext, "Privileged", "RunAsUser", "Capabilities", "AllowPrivilegeEscalation", "ReadOnlyRootFilesystem", "AppArmorProfile", "SELinuxOptions"),
	}
	for _, mount := range container.VolumeMounts {
		problems = append(problems, onlySets(mount, "Name", "MountPath", "ReadOnly", "MountPropagation"))
	}
	for _, volume := range pod.Volumes {
		problems = append(problems, onlySets(volume.VolumeSource, "HostPath"))
	}
	for _, source := range container.EnvFrom {
		problems = append(problems, onlySets(source, "SecretRef"))
	}
	return errors.Join(problems...)
}

func onlySets[Struct any](object Struct, known ...string) error {
	for field, value := range reflect.ValueOf(object).Fields() {
		if !value.IsZero() && !slices.Contains(known, field.Name) {
			return fmt.Errorf("podspec does not model %T.%s", object, field.Name)
		}
	}
	return nil
}
