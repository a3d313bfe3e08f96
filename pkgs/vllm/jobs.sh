# Prints how many files to compile at once: one a core, but no more than memory holds. The largest HIP source
# takes 2.2 GB, so each job gets 3 GiB.
#
# Usage: jobs.sh CORES MEMINFO
available_kib=$(sed -n 's/^MemAvailable: *\([0-9]*\) kB/\1/p' "$2")
jobs=$((available_kib / (3 * 1024 * 1024)))
jobs=$((jobs < $1 ? jobs : $1))
echo $((jobs > 1 ? jobs : 1))
