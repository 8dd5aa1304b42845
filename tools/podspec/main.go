// Command podspec prints the OCI configuration that a kubelet and containerd
// would give to runc for the DaemonSet of a kustomization. It runs on the node,
// as they do, and is for tests.
//
// It is written by hand because their code for this is internal to each.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
)

// node is what the cluster and the runtime add to a pod's own specification.
type node struct {
	name, rootfs, networkNamespace, cgroup string
	// secret is the content of every Secret, as NAME=value.
	secret []string
	image  imageConfig
}

// imageConfig is the part of an OCI image's configuration that starts a process.
type imageConfig struct {
	User                 string
	Env, Entrypoint, Cmd []string
}

func main() {
	var n node
	flag.StringVar(&n.name, "node", "", "the node's name")
	flag.StringVar(&n.rootfs, "rootfs", "", "where the image is mounted")
	flag.StringVar(&n.networkNamespace, "netns", "", "the path of the pod's network namespace")
	flag.StringVar(&n.cgroup, "cgroup", "", "the container's cgroup")
	flag.Func("secret", "a NAME=value of the pod's Secret", func(pair string) error {
		n.secret = append(n.secret, pair)
		return nil
	})
	flag.Func("image", "the image's configuration, as JSON", func(text string) error { return json.Unmarshal([]byte(text), &n.image) })
	flag.Parse()
	if err := n.print(flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func (n *node) print(kustomization string) error {
	pod, err := readPod(kustomization)
	if err != nil {
		return fmt.Errorf("%s: %w", kustomization, err)
	}
	spec, err := n.translate(pod)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(spec)
}
