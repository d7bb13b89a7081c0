/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A node is an endpoint with the libfabric objects around it. This is the header that
 * tests include: it opens nodes, waits for completions, and checks the paths taken.
 */
#ifndef FT_NODE_H
#define FT_NODE_H

#include <netinet/in.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "harness/data.h"

#define FT_API FI_VERSION(1, 17)
#define FT_CAPS \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV | \
	 FI_FENCE)

enum { FT_NAME_MAX = 64, FT_ERROR_MAX = 256 };

enum ft_cntr { FT_SEND, FT_RECV, FT_READ, FT_WRITE, FT_REMOTE_READ, FT_REMOTE_WRITE, FT_CNTRS };

/* How ft_wait and ft_done wait. A sleep has no timeout, so a lost wake-up shows as a hang. */
enum ft_waiting {
	FT_SPINNING,
	FT_IN_SREAD, /* for a thread with one node */
	FT_IN_POLL,  /* with fi_trywait, on the descriptors of all the thread's nodes */
};

/* What differs from the usual node. Zero is the default throughout. */
struct ft_setup {
	struct fi_info *hints; /* from ft_hints; the node takes them over */
	enum fi_ep_type type;  /* see harness/connected.h; FI_EP_DGRAM drops RMA from the hints */
	uint64_t caps;	       /* added to the hints' */
	enum fi_threading threading;
	enum fi_progress progress;
	const char *host, *service; /* the node's own, as with FI_SOURCE */

	struct ft_node *sibling; /* whose fabric and domain to share */
	bool share_av, share_cq;

	enum fi_av_type av_type;  /* FI_AV_TABLE */
	enum fi_cq_format format; /* FI_CQ_FORMAT_TAGGED, which ft_poll needs */
	size_t cq_size;
	enum fi_wait_obj wait; /* of the CQ and the counters */
	enum ft_waiting waiting;
	uint64_t selective; /* FI_TRANSMIT, FI_RECV or both */
	bool no_cq;
	bool counters; /* the remote ones need FI_RMA_EVENT in caps */
	bool disabled; /* leave fi_enable to the test */
	bool any_path; /* do not check, on closing, which transports carried data */
};

/* One completion. Give its address as the context, zeroed anew for each operation. */
struct ft_op {
	struct fi_context2 context;
	bool many; /* set for FI_MULTI_RECV: its completions go to ft_next */
	atomic_bool done;
	struct fi_cq_err_entry entry; /* err is 0 on success */
	fi_addr_t source;
	char error[FT_ERROR_MAX]; /* from fi_cq_strerror */
	STAILQ_ENTRY(ft_op) link;
};

struct ft_name {
	size_t len;
	_Alignas(8) char bytes[FT_NAME_MAX];
};

struct ft_node {
	struct ft_setup setup;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq; /* for both directions */
	struct fid_cntr *cntr[FT_CNTRS];
	struct fid_ep *ep;
	struct fid_eq *eq; /* for FI_EP_MSG, like `pep` */
	struct fid_pep *pep;

	/* By rank, after ft_connect. */
	struct ft_name name[FT_RANKS_MAX];
	fi_addr_t peer[FT_RANKS_MAX];

	STAILQ_HEAD(, ft_op) unclaimed; /* completions that ft_next has yet to take */
	LIST_HEAD(, ft_region) regions;
	LIST_ENTRY(ft_node) link;
};

/* ---- Nodes. Those that a test leaves open are closed for it, after a last barrier. ---- */

/* FI_EP_RDM with FT_CAPS, FI_ORDER_SAS and FI_THREAD_DOMAIN, and no mode bits. */
struct fi_info *ft_hints(void);
/* `setup` may be NULL. The node belongs to the calling thread. */
struct ft_node *ft_open(const struct ft_setup *setup);
/* Opens node->ep and binds it, for a node that has none. */
void ft_open_endpoint(struct ft_node *node, struct fi_info *info);
struct ft_name ft_name_of(struct ft_node *node);
fi_addr_t ft_insert(struct ft_node *node, const struct ft_name *name);
fi_addr_t ft_insert_service(struct ft_node *node, const char *host, const char *service);
/* Every format of name has its port in the same place. */
in_port_t ft_port(const struct ft_name *name);
/* Collective: fills in name and peer. It sends nothing, so no connection exists yet. */
void ft_connect(struct ft_node *node);
/* ft_open and ft_connect. */
struct ft_node *ft_start(const struct ft_setup *setup);
/* Collective: like ft_start, but no address has been inserted. */
struct ft_node *ft_start_with_empty_av(const struct ft_setup *setup);
/* From now on the harness neither drives nor closes the node. */
void ft_detach(struct ft_node *node);
/* Closes whatever the test has not closed and set to NULL. Siblings go first. */
void ft_close(struct ft_node *node);

/* A region that lasts as long as the node. Remote addresses are offsets into it. */
struct fid_mr *ft_expose(struct ft_node *node, void *buf, size_t len, uint64_t access,
			 uint64_t key);

/* ---- Completions. Whatever waits here keeps all of this thread's nodes moving. ---- */

/* One turn of progress, with no completion read. */
void ft_drive(void);
void ft_drive_for(double seconds);
/* Reads what one node's CQ holds. Any thread may, if the node's threading level allows. */
void ft_poll(struct ft_node *node);
/* One turn of a wait: ft_poll on each of this thread's nodes. */
void ft_progress(void);
void ft_progress_for(double seconds);

#define FT_UNTIL(cond) \
	do { \
		ft_here(__FILE__, __LINE__); \
		while (!(cond)) \
			ft_progress(); \
	} while (0)

/* Repeats a call while it gives -FI_EAGAIN; it must then succeed. */
#define FT_POST(call) \
	do { \
		ssize_t ret_; \
		ft_here(__FILE__, __LINE__); \
		while ((ret_ = (call)) == -FI_EAGAIN) \
			ft_drive(); \
		ft_check_return(ret_, 0, #call); \
	} while (0)

int ft_op_wait(struct ft_op *op);
void ft_op_expect(struct ft_op *op, int err);
void ft_op_next(struct ft_node *node, struct ft_op *op);

/* Waits, and gives the positive error code or 0. */
#define ft_wait(op) FT_AT(ft_op_wait(op))
#define ft_done(op) FT_AT(ft_op_expect(op, 0))
#define ft_failed(op, err) FT_AT(ft_op_expect(op, err))
/* Waits for the next completion that has no context, or one with `many`, and copies it. */
#define ft_next(node, op) FT_AT(ft_op_next(node, op))

/* Blocks on this node alone, whose next completion must be the success of `op`. */
void ft_sleep_until(struct ft_node *node, struct ft_op *op);

/* ---- Statistics ---- */

/* Sums over the paths that match; NULL matches all. */
uint64_t ft_path_ops(struct ft_node *node, const char *transport, const char *protocol);
uint64_t ft_path_bytes(struct ft_node *node, const char *transport, const char *protocol);
uint64_t ft_event(struct ft_node *node, const char *name);

void ft_check_path(struct ft_node *node, const char *protocol);
void ft_check_rendezvous(struct ft_node *node);
void ft_check_transports(struct ft_node *node);

/* The transport under test carried something by this protocol. */
#define ft_expect_path(node, protocol) FT_AT(ft_check_path(node, protocol))
/* It carried a rendezvous, and by no mover but those that the settings lead to. */
#define ft_expect_rendezvous(node) FT_AT(ft_check_rendezvous(node))

#endif
