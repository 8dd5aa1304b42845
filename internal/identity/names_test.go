package identity

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/pods"
)

var container, otherContainer = pod + "/" + id, pod + "/" + otherID

var (
	owners = pods.Owners{Deployment: "cart"}
	// fromNode is what the node's files say of the run with id, and fromAll what the API server adds.
	fromNode = Names{Namespace: "shop", Pod: "cart", Container: "app", Image: "registry.example/library/app:1", RestartCount: optional.Of(10)}
	fromAll  = Names{Namespace: "shop", Pod: "cart", Container: "app", Image: "app:1", RestartCount: optional.Of(10), Owners: owners}
)

// host is a node with the log folder of the pod shop/cart, whose container app has just been restarted for the tenth time.
type host struct {
	*Registry
	t *testing.T
}

func newHost(t *testing.T, api pods.State) host {
	h := host{newRegistry(t.TempDir(), tree{}), t}
	for _, log := range []string{"9.log", "9.log.20260101-120000.gz", "10.log"} {
		h.write(logDir+"/pods/shop_cart_"+uid+"/app/"+log, "")
	}
	h.pods.SetState(api)
	return h
}

func (h host) write(name, content string) {
	require.NoError(h.t, os.MkdirAll(filepath.Dir(filepath.Join(h.root, name)), 0o755))
	require.NoError(h.t, os.WriteFile(filepath.Join(h.root, name), []byte(content), 0o644))
}

func (h host) link(id string, count int) {
	touch(h.t, h.root, "containers")
	require.NoError(h.t, os.Symlink(fmt.Sprintf("/var/log/pods/shop_cart_%s/app/%d.log", uid, count), filepath.Join(h.root, logDir, "containers/cart_shop_app-"+id+".log")))
}

func (h host) writeBundle(state, id, kind string) (dir string) {
	own := `"io.kubernetes.cri.container-name": "app", "io.kubernetes.cri.image-name": "registry.example/library/app:1",`
	if kind == "sandbox" {
		own = ""
	}
	h.write(state+"/io.containerd.runtime.v2.task/k8s.io/"+id+"/config.json", `{"process": {"env": ["PASSWORD=secret"]}, "annotations": {`+own+`
		"io.kubernetes.cri.container-type": "`+kind+`", "io.kubernetes.cri.sandbox-name": "cart",
		"io.kubernetes.cri.sandbox-namespace": "shop", "io.kubernetes.cri.sandbox-uid": "`+uid+`"}}`)
	return filepath.Join(h.root, state, containerdTasks, id)
}

func (h host) putPod(status pods.Container, more ...pods.Container) {
	status.Name, status.Image = "app", "app:1"
	h.pods.Put(&pods.Pod{UID: uid, Namespace: "shop", Name: "cart", Owners: owners, Containers: append(more, status)})
	h.pods.SetState(pods.Current)
}

func (h host) run() {
	ctx, cancel := context.WithCancel(h.t.Context())
	var running sync.WaitGroup
	running.Go(func() { h.Run(ctx) })
	h.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

func (h host) awaitBundle(id string) {
	require.Eventually(h.t, func() bool { _, found := h.bundles.get(id); return found }, time.Minute, time.Millisecond)
}

// firstPoint scrapes, in one made-up second, until the cgroup is reported.
func (h host) firstPoint(path string, second int64) Names {
	h.t.Helper()
	now := at(second)
	require.Eventually(h.t, func() bool { now = now.Add(time.Microsecond); return isReady(h.Registry, path, now) }, time.Minute, time.Millisecond)
	return h.Final(path, now).Names
}

func (h host) isReady(path string, second int64) bool {
	return isReady(h.Registry, path, at(second))
}

func TestBundleNamesAContainerBeforeItRuns(t *testing.T) {
	for _, state := range []string{"run/containerd", "run/k3s/containerd", "run/k0s/containerd", "var/snap/microk8s/common/run/containerd"} {
		h := newHost(t, pods.Off)
		h.writeBundle(state, id, "container")
		h.writeBundle(state, otherID, "sandbox")
		assert.Equal(t, fromNode, h.firstPoint(container, 1), state)
		assert.NotContains(t, string(h.Save()), "secret")

		require.Eventually(t, func() bool { _, sandbox := h.Ready(otherContainer, time.Now()); return sandbox }, time.Minute, time.Millisecond)
		assert.False(t, isReady(h.Registry, otherContainer, time.Now()))
		assert.Equal(t, pod, h.Final(otherContainer, time.Now()).Path)
		assert.Equal(t, "shop/cart", h.Of(otherContainer, time.Now()).Label())
	}
}

func TestBundleOfCRIO(t *testing.T) {
	h := newHost(t, pods.Off)
	h.write("run/containers/storage/overlay-containers/"+id+"/userdata/config.json", `{"annotations": {
		"io.kubernetes.cri-o.ContainerType": "container", "io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.name": "cart",
		"io.kubernetes.container.name": "app", "io.kubernetes.cri-o.ImageName": "registry.example/library/app:1",
		"io.kubernetes.cri-o.LogPath": "/var/log/pods/shop_cart_`+uid+`/app/10.log", "io.kubernetes.cri.container-type": "sandbox"}}`)
	assert.Equal(t, fromNode, h.firstPoint(pod+"/crio-"+id+".scope", 1))
}

func TestBundleThatIsDeletedAtOnce(t *testing.T) {
	h := newHost(t, pods.Off)
	h.writeBundle("run/containerd", otherID, "sandbox")
	h.run()
	h.awaitBundle(otherID)
	h.write("run/containerd/"+containerdTasks+"/"+id+"/config.json", `{"half`)
	dir := h.writeBundle("run/containerd", id, "container")
	h.awaitBundle(id)
	require.NoError(t, os.RemoveAll(dir))
	h.write(logDir+"/pods/shop_cart_"+uid+"/app/11.log", "")
	assert.Equal(t, fromNode, h.Final(container, at(1)).Names)
}

func TestRuntimeThatStartsAfterTheCollector(t *testing.T) {
	h := newHost(t, pods.Off)
	h.run()
	h.writeBundle("run/containerd", id, "container")
	h.firstPoint(container, 1)
	h.writeBundle("run/containerd", otherID, "container")
	h.awaitBundle(otherID)
}

func TestOldBundleTakesNoCountFromTheLogs(t *testing.T) {
	h, longAgo := newHost(t, pods.Off), time.Now().Add(-time.Hour)
	require.NoError(t, os.Chtimes(h.writeBundle("run/containerd", id, "container")+"/config.json", longAgo, longAgo))
	assert.Zero(t, h.firstPoint(container, 1).RestartCount)
}

func TestSlowStartWithoutABundle(t *testing.T) {
	h := newHost(t, pods.Off)
	assert.Equal(t, Names{Namespace: "shop", Pod: "cart"}, h.firstPoint(pod, 0))
	assert.False(t, h.isReady(container, 1) || h.isReady(container, 11) || h.isReady(container, 61))
	h.link(id, 3)
	want := Names{Namespace: "shop", Pod: "cart", Container: "app", RestartCount: optional.Of(3)}
	assert.Equal(t, want, h.firstPoint(container, 71))

	require.NoError(t, os.RemoveAll(h.root))
	h.Of("/another", at(71).Add(keepUnused))
	assert.Equal(t, want, h.Final(container, at(71).Add(keepUnused)).Names)
	assert.Equal(t, want, h.Final(container+"/child", at(71).Add(keepUnused)).Names)
}

func TestLateStatusNeverGivesAWrongCount(t *testing.T) {
	h := newHost(t, pods.Current)
	h.writeBundle("run/containerd", id, "container")
	require.NoError(t, os.RemoveAll(filepath.Join(h.root, logDir)))
	h.putPod(pods.Container{ID: otherID, RestartCount: 9})
	assert.False(t, h.isReady(container, 1) || h.isReady(container, 11))
	h.putPod(pods.Container{ID: id, LastID: otherID, RestartCount: 10})
	assert.Equal(t, fromAll, h.firstPoint(container, 21))

	earlier := h.firstPoint(otherContainer, 21)
	assert.Equal(t, "app", earlier.Container)
	assert.Zero(t, earlier.RestartCount)
}

func TestSlowAPIServerIsWaitedFor(t *testing.T) {
	h := newHost(t, pods.Starting)
	h.writeBundle("run/containerd", id, "container")
	assert.True(t, h.isReady("/system.slice", 1))
	assert.False(t, h.isReady(pod, 1) || h.isReady(container, 1) || h.isReady(container, 21) || h.ReadyForRecord(container, at(21), at(25)))
	assert.Equal(t, "shop/cart", h.Of(pod, at(100)).Label(), "which makes nothing final")
	h.putPod(pods.Container{})
	assert.Equal(t, fromAll, h.firstPoint(container, 26))
	assert.Equal(t, owners, h.firstPoint(pod, 101).Owners)
}

func TestLateOwnersWaitForTheAlertOfAKill(t *testing.T) {
	h := newHost(t, pods.Failing)
	h.writeBundle("run/containerd", id, "container")
	h.run()
	h.awaitBundle(id)
	assert.False(t, h.ReadyForRecord(container, at(1), at(1)))
	assert.True(t, h.ReadyForRecord(container, at(1), at(12)))
	assert.Equal(t, fromNode, h.firstPoint(container, 31))
	h.putPod(pods.Container{ID: id, RestartCount: 10})
	assert.Equal(t, fromNode, h.firstPoint(container, 41))
	assert.JSONEq(t, `{"version":1,"names":[]}`, string(h.Save()), "the next collector may do better")
	assert.Equal(t, fromAll, h.firstPoint(container, 13+int64(keepUnused.Seconds())))
}

func TestLateOwnersWaitForAKillWithoutARecord(t *testing.T) {
	h := newHost(t, pods.Failing)
	h.writeBundle("run/containerd", id, "container")
	h.run()
	h.awaitBundle(id)
	assert.False(t, h.isReady(container, 1))
	assert.Equal(t, fromNode, h.firstPoint(container, 31))
	h.NoteIncident(container, at(32))
	h.putPod(pods.Container{ID: id, RestartCount: 10})
	assert.Equal(t, fromNode, h.firstPoint(container, 41))
	assert.Equal(t, fromAll, h.firstPoint(container, 33+int64(keepUnused.Seconds())))
}

func TestOwnersComeWithTheAPIServer(t *testing.T) {
	h := newHost(t, pods.Failing)
	h.writeBundle("run/containerd", id, "container")
	h.run()
	h.awaitBundle(id)
	assert.False(t, h.isReady(pod, 1) || h.isReady(container, 1))
	assert.Zero(t, h.firstPoint(pod, 31).Owners)
	assert.Equal(t, fromNode, h.firstPoint(container, 31))
	assert.Zero(t, h.Revision())
	h.putPod(pods.Container{ID: id, RestartCount: 10})
	assert.Equal(t, owners, h.firstPoint(pod, 41).Owners)
	assert.Equal(t, fromAll, h.firstPoint(container, 41))
	assert.Equal(t, fromAll, h.firstPoint(container, 51))
	assert.EqualValues(t, 2, h.Revision(), "once for each, so that the resources of their processes are built again")
	assert.Contains(t, string(h.Save()), id)
}

func TestRestartWithoutTheAPIServer(t *testing.T) {
	before := newHost(t, pods.Current)
	before.writeBundle("run/containerd", id, "container")
	before.putPod(pods.Container{})
	ofPod := before.firstPoint(pod, 1)
	require.Equal(t, fromAll, before.firstPoint(container, 1))

	h := newHost(t, pods.Failing)
	require.Error(t, h.Restore([]byte(`{"version":1,"names":[{"PodUID": 1`), at(2)))
	require.ErrorContains(t, h.Restore([]byte(`{"version":2,"names":[]}`), at(2)), "version 2")
	require.NoError(t, h.Restore(before.Save(), at(2)))
	assert.Equal(t, before.Save(), h.Save())
	assert.Equal(t, ofPod, h.firstPoint(pod, 2))
	assert.Equal(t, fromAll, h.firstPoint(container, 2))
	h.writeBundle("run/containerd", otherID, "container")
	assert.Equal(t, owners, h.firstPoint(otherContainer, 2).Owners, "a new run has the owners of its pod")
}

func TestRunThatLeftNoTrace(t *testing.T) {
	h := newHost(t, pods.Current)
	h.writeBundle("run/containerd", strings.Repeat("5", 64), "sandbox")
	h.run()
	h.awaitBundle(strings.Repeat("5", 64))
	h.putPod(pods.Container{RestartCount: 5})
	assert.Equal(t, Names{Namespace: "shop", Pod: "cart", Container: "app", Image: "app:1", Owners: owners}, h.Final(container, at(1)).Names)
	h.putPod(pods.Container{}, pods.Container{Name: "setup"})
	assert.Empty(t, h.Final(otherContainer, at(1)).Names.Container, "it could be either")
}

func TestImageNameAndTag(t *testing.T) {
	for image, want := range map[string][2]string{
		"nginx": {"nginx", "latest"}, "nginx:1.27": {"nginx", "1.27"}, "registry:5000/a/b": {"registry:5000/a/b", "latest"},
		"registry:5000/b:v1@sha256:ab": {"registry:5000/b", "v1"}, "b@sha256:ab": {"b", ""}, "sha256:ab": {}, "": {},
	} {
		name, tag := (&Names{Image: image}).ImageNameAndTag()
		assert.Equal(t, want, [2]string{name, tag}, image)
	}
}

func TestAnnotationsAreReadBackOnlyWhenWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringMatching(`[a-z0-9-]{1,63}`).Draw(t, "name")
		config, err := json.Marshal(map[string]annotations{"annotations": {"io.kubernetes.cri.container-name": name, "other": rapid.String().Draw(t, "other")}})
		require.NoError(t, err)
		require.Equal(t, bundle{Names: Names{Container: name}}, parseAnnotations(config).ofContainerd())
		require.Nil(t, parseAnnotations(config[:rapid.IntRange(0, len(config)-1).Draw(t, "written")]))
	})
}

func FuzzBundle(f *testing.F) {
	f.Add(`{"annotations": {"io.kubernetes.cri.container-name": "a\n\udc00", "io.kubernetes.cri-o.LogPath": "/-1.log"}}`)
	f.Fuzz(func(t *testing.T, config string) {
		found := parseAnnotations([]byte(config))
		for _, b := range []bundle{found.ofContainerd(), found.ofCRIO()} {
			all := b.Namespace + b.Pod + b.Container + b.Image
			assert.True(t, utf8.ValidString(all) && !strings.Contains(all, "\n") && len(all) <= 4*maxNameBytes && b.RestartCount.OrZero() >= 0)
		}
	})
}
