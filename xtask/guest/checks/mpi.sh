# shellcheck shell=bash
# Open MPI over UCX.

# mpi_job TRANSPORTS NAME [SETTING...]: UCX may use nothing but the first, and must say that messages go by the second.
# The port must then have sent at least what the ranks did.
mpi_job() {
    local -r sent=/sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data
    local -ri before=$(<$sent)
    [ -x /tmp/mpi-exchange ] || mpicc -O1 -Wall -Wextra -Werror -o /tmp/mpi-exchange "$CHECKS/mpi-exchange.c" || return
    # Each rank logs to a file, as mpirun may cut one's line in two with another's.
    rm --force /tmp/ucx.*.log
    timeout "$(by_length 300 900)" mpirun --allow-run-as-root --oversubscribe -n 2 --mca pml ucx --mca osc ucx --mca btl self \
        env UCX_TLS="$1" UCX_NET_DEVICES=mlx5_0:1 UCX_LOG_LEVEL=info UCX_LOG_FILE=/tmp/ucx.%p.log "${@:3}" \
        /tmp/mpi-exchange "$(by_length 1 10)" >/tmp/mpi.log 2>&1 || { tail --lines 40 /tmp/{ucx.*,mpi}.log; return 1; }
    cat /tmp/ucx.*.log >>/tmp/mpi.log || return
    never "$UCX_COMPLAINT" </tmp/mpi.log | shows "intra-node cfg.* tag\($2/mlx5_0:1" '^verified [0-9]+ bytes' || return
    local -r verified=$(sed --quiet --regexp-extended 's/^verified ([0-9]+) bytes.*/\1/p' /tmp/mpi.log)
    holds 'the port sent them' "4 * ($(<$sent) - $before) >= $verified"
}

check_mpi() {
    mpi_job rc_x rc_mlx5 || return
    is_long || return 0
    mpi_job dc_x dc_mlx5 && mpi_job ud_x ud_mlx5
}

# UCX registers each large buffer in chunks, which it joins under a KSM key, and sends atomics through another.
check_ucx_ksm() {
    mpi_job rc_x rc_mlx5 UCX_LOG_LEVEL=debug UCX_ATOMIC_MODE=device UCX_IB_REG_MT_THRESH=256k UCX_IB_REG_MT_CHUNK=64k |
        grep --invert-match 'UCX +DEBUG' --extended-regexp || return
    grep KSM /tmp/mpi.log | never 'registration status "[^S]' | shows 'KSM-mt .*"Success"' '"Success".* atomic '
}
