/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The verbs NIC, as the connection manager sees it. It has RC and UD links, on any number
 * of ports. A link goes through these calls in order:
 *
 *	link --(addresses cross)--> connect --(both are connected)--> probe ... commit, admit
 */
#ifndef ZRNDV_NIC_VERBS_VERBS_H
#define ZRNDV_NIC_VERBS_VERBS_H

#include <net/if.h>
#include <netinet/in.h>

#include "nic/nic.h"

/* One end of a link. It travels to the peer. */
struct zrndv_verbs_address {
	uint8_t gid[16];
	uint16_t lid;
	uint8_t gid_type; /* enum ibv_gid_type */
	uint8_t mtu;	  /* enum ibv_mtu */
	uint32_t index;	  /* of the link in its port's table */
	uint32_t qpn;
	uint32_t nonce; /* RC: the first packet number; UD: the mark of this link's packets */
	union {
		struct {
			uint32_t bulk_qpn;
			uint32_t reads; /* how many it serves at once */
		};
		struct {
			uint32_t qkey;
			uint32_t window; /* the most packets that it streams for one pull */
		};
	};
};

_Static_assert(sizeof(struct zrndv_verbs_address) == 40, "part of the wire format");

/* The start of the route to a peer. */
struct zrndv_verbs_origin {
	unsigned int ifindex;
	struct in6_addr ip;
};

enum { ZRNDV_VERBS_ASIDE_MAX = ZRNDV_HEADER_MAX - 8 };

/*
 * Carries bytes, sized as a header is, to the peer's zrndv_verbs_take_aside: reliably, and
 * by another way than the link. It may give -FI_EAGAIN.
 */
typedef int zrndv_verbs_aside_fn(struct zrndv_link *link, const void *bytes, size_t len);

/* Whether this host has any RDMA device, and what to tell the user if not. */
bool zrndv_verbs_present(void);
extern const char zrndv_verbs_absence[];

struct zrndv_nic *zrndv_verbs_open(const struct zrndv_nic_env *env, zrndv_verbs_aside_fn *aside);

/* Makes an RC or UD link. On failure *why names the step. */
int zrndv_verbs_link(struct zrndv_nic *nic, enum zrndv_transport transport,
		     const struct zrndv_verbs_origin *origin, struct zrndv_link **made,
		     struct zrndv_verbs_address *address, const char **why);
/* On failure link->why names the step. */
int zrndv_verbs_connect(struct zrndv_link *link, const struct zrndv_verbs_address *peer);
/* Tries the path. In some later poll the link is proven, or has failed. */
void zrndv_verbs_probe(struct zrndv_link *link);
bool zrndv_verbs_proven(struct zrndv_link *link);
/* Until this call a failure only sets link->err, and the host hears nothing. */
void zrndv_verbs_commit(struct zrndv_link *link);
/* Until this call the peer's frames are kept from the host. */
void zrndv_verbs_admit(struct zrndv_link *link);
int zrndv_verbs_take_aside(struct zrndv_link *link, const void *bytes, size_t len);

struct zrndv_verbs_port_info {
	char device[64];
	unsigned int port;
	unsigned int gid_index;
	const char *kind; /* "InfiniBand", "RoCE v1" or "RoCE v2" */
	unsigned int mtu;
};

/* The port that links from `origin` would use, or -FI_ENODEV. */
int zrndv_verbs_describe(const struct zrndv_verbs_origin *origin,
			 struct zrndv_verbs_port_info *info);

/* NULL if registrations can be cached in this process, or else the reason. */
const char *zrndv_verbs_cache_obstacle(void);

#endif
