# many.sh COUNT: small workloads that wake now and then. systemd would take minutes to start so many.
for i in $(seq "$1"); do
	mkdir -p /sys/fs/cgroup/many/"$i"
	(
		echo 0 > /sys/fs/cgroup/many/"$i"/cgroup.procs
		# Before Linux 6.2, a move to another cpuset resets the affinity.
		exec taskset -c 1 /usr/bin/tail ---disable-inotify -s 0.6 -f /etc/passwd > /dev/null
	) &
done
echo started
