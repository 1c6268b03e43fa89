#!/usr/bin/env bash
# Runs a command beside four pretend machines, host1 to host4, that it can reach with ssh. They are network
# namespaces, cut off from any real network, and vanish with the command. Needs root and `scripts/setup cluster`.
set -euo pipefail

if [[ $$ != 1 ]]; then
  exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
fi

mount -t tmpfs none /run
mkdir /run/sshd /run/lab
lab=/run/lab
ssh-keygen -q -t ed25519 -N '' -f $lab/key
printf '%s\n' "IdentityFile $lab/key" "UserKnownHostsFile $lab/known_hosts" >$lab/ssh_config
echo "* $(cat $lab/key.pub)" >$lab/known_hosts
mount --bind $lab/ssh_config /etc/ssh/ssh_config
printf '%s\n' "127.0.0.1 localhost" "10.77.0.1 host1" "10.77.0.2 host2" "10.77.0.3 host3" "10.77.0.4 host4" >$lab/hosts
mount --bind $lab/hosts /etc/hosts

ip link set lo up
ip link add switch up type bridge
ip address add 10.77.0.254/24 dev switch
for n in 1 2 3 4; do
  ip netns add host$n
  ip link add port$n up master switch type veth peer eth0 netns host$n
  ip -n host$n address add 10.77.0.$n/24 dev eth0
  ip -n host$n address add fd77::$n/64 dev eth0 nodad
  ip -n host$n link set eth0 up
  ip -n host$n link set lo up
  # As on Debian, a machine's own name means 127.0.1.1 to itself.
  sed "s/^10.77.0.$n /127.0.1.1 /" $lab/hosts >$lab/hosts$n
  ip netns exec host$n unshare --uts sh -c "hostname host$n && mount --bind $lab/hosts$n /etc/hosts &&
    /usr/sbin/sshd -f /dev/null -h $lab/key -o AuthorizedKeysFile=$lab/key.pub -o PidFile=none -o StrictModes=no"
done

# As process 1, this shell stays to reap the orphans.
"$@"
exit
