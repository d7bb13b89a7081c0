/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends and receives, tagged and not, in every form. */
#include "harness/node.h"

FT_TEST(msg, hello, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct ft_op send = { 0 }, recv = { 0 };
	char *in = ft_alloc(100), *out = ft_pattern(100, 1);

	if (ft_is(0))
		FT_POST(fi_send(node->ep, out, 100, NULL, node->peer[1], &send));
	if (ft_is(1)) {
		FT_POST(fi_recv(node->ep, in, 100, NULL, FI_ADDR_UNSPEC, &recv));
		ft_done(&recv);
		ft_verify(in, 100, 1);
	}
	if (ft_is(0))
		ft_done(&send);
	ft_expect_path(node, NULL);
}
