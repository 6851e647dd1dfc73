#!/usr/bin/env bash
# Runs a command, or a shell, beside a throw-away Slurm cluster of two nodes:
#     sudo deploy/slurm/cluster.sh [COMMAND...]
# Slurm listens on every address, so all of it lives in namespaces of its own: it has only its own
# loopback, and whatever was started there ends with the command. It needs slurm-wlm and munge.
set -euo pipefail

if [ $$ -ne 1 ] || [ -z "${BNND_CLUSTER:-}" ]; then
    for program in slurmctld slurmd munged ip unshare; do
        PATH=$PATH:/usr/sbin command -v $program >/dev/null && continue
        echo "There is no $program. Run: scripts/install-packages cluster" >&2
        exit 1
    done
    [ "$(id -u)" -eq 0 ] || { echo "Slurm's nodes need root. Run this with sudo." >&2; exit 1; }
    BNND_CLUSTER=$(mktemp -d)
    export BNND_CLUSTER
    trap 'rm -rf "$BNND_CLUSTER"' EXIT
    unshare --net --uts --pid --mount-proc --kill-child "$0" "$@"
    exit
fi

folder=$BNND_CLUSTER
export PATH=$PATH:/usr/sbin SLURM_CONF=$folder/slurm.conf
chmod 755 "$folder"
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # or getaddrinfo finds that the host has no IPv4

# The waits are shorter than Slurm's own, and node2's GPU is only a name to ask for.
cat >"$SLURM_CONF" <<END
ClusterName=bnnd
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=5
StateSaveLocation=$folder/state
SlurmctldPidFile=$folder/slurmctld.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdSpoolDir=$folder/%n
SlurmdPidFile=$folder/%n.pid
SlurmdLogFile=$folder/%n.log
SlurmdParameters=config_overrides
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=requeue
MessageTimeout=4
KillWait=5
ReturnToService=2
GresTypes=gpu
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6821 CPUs=2
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.2 Port=6822 CPUs=2 Gres=gpu:1
PartitionName=main Nodes=ALL Default=yes
PartitionName=urgent Nodes=ALL PriorityTier=2
END
echo "NodeName=node2 Name=gpu File=/dev/zero" >"$folder/gres.conf"

mungekey --create --keyfile="$folder/munge.key"
munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
    --pid-file="$folder/munge.pid" --log-file="$folder/munge.log" --seed-file="$folder/munge.seed"
mkdir "$folder"/{state,node1,node2}
slurmctld
for node in node1 node2; do slurmd -N $node; done

for _ in {1..300}; do
    if [ "$(sinfo --noheader --partition=main --states=idle --format=%D)" = 2 ]; then
        "${@:-bash}"
        exit
    fi
    sleep 0.1
done
echo "The nodes did not come up. The logs end:" >&2
tail "$folder"/*.log >&2
exit 1
