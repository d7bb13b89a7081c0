/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A port is what the tools send and receive through: an RDM endpoint of any provider, with a
 * domain, a CQ and a registered buffer of its own.
 */
#ifndef COMMON_PORT_H
#define COMMON_PORT_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_zrndv.h>
#include <rdma/fi_tagged.h>

#include "base/base.h"

enum { PORT_WINDOW = 64, PORT_CONTEXTS = 4 * PORT_WINDOW };

/* MPI libraries always mask some bits of a tag. */
#define PORT_IGNORE (UINT64_C(1) << 62)

struct port_options {
	const char *provider;
	bool remote; /* the peer is on another host */
	bool yield;  /* the peer needs our core */
	int control; /* when this socket closes, the peer has gone */
};

/* What a peer needs in order to reach a port. */
struct port_address {
	char name[256];
	uint64_t key, base;
};

struct port {
	struct fid_ep *ep;
	struct fid_cq *cq;
	void *desc;
	char *data;
	uint64_t *note; /* two more registered words, for short messages */
	size_t inject;	/* messages up to this size are injected */
	fi_addr_t peer;
	size_t pending; /* completions to come, apart from those of `background` */
	bool background_done;
	unsigned int turn, empty;
	struct port_options options;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_mr *mr;
	struct port_address address, peer_address;
	struct fi_context2 *kept;      /* of receives that never complete; freed with the port */
	struct fi_context2 background; /* for one operation that outlasts many others */
	struct fi_context2 contexts[PORT_CONTEXTS];
};

/* Quits if it fails. Returns what the provider lacks for `caps` and `size`, or NULL once open. */
const char *port_open(struct port *port, const struct port_options *options, uint64_t caps,
		      size_t size);
void port_close(struct port *port);
fi_addr_t port_insert(struct port *port, const struct port_address *remote);

/* These two are for zrndv alone. */
const struct fi_zrndv_ops_stats *port_stats(struct port *port);
uint64_t port_bytes_over(struct port *port, const char *transport);

void port_check(ssize_t result, const char *call);
void port_poll(struct port *port);

#define PORT_POST(port, call) \
	do { \
		ssize_t result_; \
		while ((result_ = (call)) == -FI_EAGAIN) \
			port_poll(port); \
		if (result_) \
			port_check(result_, #call); \
	} while (0)

/* For an operation that port_wait is to wait for. */
static inline void *port_context(struct port *port)
{
	port->pending++;
	return &port->contexts[port->turn++ % PORT_CONTEXTS];
}

static inline void port_wait(struct port *port)
{
	while (port->pending)
		port_poll(port);
}

static inline void port_send(struct port *port, const void *data, size_t len, uint64_t tag)
{
	void *context;

	if (len <= port->inject) {
		PORT_POST(port, fi_tinject(port->ep, data, len, port->peer, tag));
		return;
	}
	context = port_context(port);
	PORT_POST(port, fi_tsend(port->ep, data, len, port->desc, port->peer, tag, context));
}

static inline void port_receive_as(struct port *port, void *data, size_t len, uint64_t tag,
				   void *context)
{
	PORT_POST(port, fi_trecv(port->ep, data, len, port->desc, FI_ADDR_UNSPEC, tag, PORT_IGNORE,
				 context));
}

static inline void port_receive(struct port *port, void *data, size_t len, uint64_t tag)
{
	port_receive_as(port, data, len, tag, port_context(port));
}

#endif
