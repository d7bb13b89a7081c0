/* SPDX-License-Identifier: BSD-2-Clause */
/* A write whose target changes the bytes as they land, and so notices any that land twice. */
#ifndef FT_WATCH_H
#define FT_WATCH_H

#include "harness/xfer.h"

/*
 * Collective: rank 0 writes `len` bytes to a new window of rank 1, and sends as many behind them.
 * One rank gives a `midway`, which it calls once a quarter of the write has landed.
 */
void ft_write_watched(struct ft_node *node, size_t len, void (*midway)(void));

#endif
