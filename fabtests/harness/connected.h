/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Nodes of type FI_EP_MSG. ft_open gives such a node its domain and EQ, but no endpoint, since a
 * server's has to wait for a request. ft_connect joins two ranks; the calls here are its steps.
 */
#ifndef FT_CONNECTED_H
#define FT_CONNECTED_H

#include "harness/node.h"

enum { FT_PRIVATE_MAX = 256 };

/* An event of the EQ, or an error entry. */
struct ft_cm_event {
	uint32_t type; /* 0 for an error entry */
	int err;
	struct fid *fid;
	struct fi_info *info;
	size_t len;
	char data[FT_PRIVATE_MAX];
};

/* Opens node->pep, and gives its name. */
struct ft_name ft_listen(struct ft_node *node);
/* Each opens node->ep, and makes its call. ft_accept frees the request's info. */
void ft_dial(struct ft_node *node, const struct ft_name *server, const void *data, size_t len);
void ft_accept(struct ft_node *node, struct fi_info *request, const void *data, size_t len);

/* Sleeps on the EQ for up to `timeout` ms. False if nothing came. */
bool ft_cm_read(struct ft_node *node, struct ft_cm_event *event, int timeout);
struct ft_cm_event ft_cm_check(struct ft_node *node, uint32_t type, int err);

/* These wait for the node's next event, which must be this one and of the right object. */
#define ft_cm_expect(node, type) FT_AT(ft_cm_check(node, type, 0))
#define ft_cm_failed(node, err) FT_AT(ft_cm_check(node, 0, err))

/* Collective: rank 1 connects to rank 0. */
void ft_connect_pair(struct ft_node *node);

#endif
