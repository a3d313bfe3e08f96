# Where the launcher keeps each card's check and tuning, for all the servers and users that may open a GPU.
rec {
  folder = "/var/lib/vllm-gfx.cards";
  rule = "d ${folder} 2770 root render";
}
