/* SPDX-License-Identifier: Apache-2.0 */
/* The double's domains and queues. Work is done when a completion queue is polled. */
#include "double.h"

#include <fcntl.h>
#include <netinet/ip.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define MAX_DATAGRAM 9000
#define SOCKET_BYTES (16 << 20)

struct domain {
	struct ibv_pd pd;
	struct ibv_mr *region; /* the only one */
};

struct handle {
	struct ibv_ah ah;
	struct ibv_ah_attr route;
	_Atomic int sends;
};

struct request {
	uint64_t id;
	struct ibv_sge buffer;
	struct handle *handle;
	uint32_t qpn, qkey;
	enum ibv_wc_status status;
};

/* A completion queue, with the requests of the one work queue that uses it. */
struct work {
	struct ibv_cq cq;
	struct pair *pair;
	uint32_t size, posted, done, polled;
	uint32_t unacknowledged; /* events */
	struct request requests[DOUBLE_MAX_WORK];
};

struct pair {
	struct ibv_qp qp;
	enum ibv_qp_state state; /* the device's; qp.state is only what the library last heard */
	uint32_t qkey;
	int fd;
};

struct header {
	uint32_t fabric, qkey;
	struct ibv_grh grh;
};

struct ibv_pd *
ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = double_create(context, sizeof(struct domain));

	pd->context = context;
	return pd;
}

int
ibv_dealloc_pd(struct ibv_pd *pd)
{
	return double_destroy(pd->context, pd);
}

struct ibv_mr *
ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
	struct ibv_mr **region = &((struct domain *)pd)->region;

	double_require((access & ~IBV_ACCESS_OPTIONAL_RANGE) == IBV_ACCESS_LOCAL_WRITE,
		       "receives need local writes, and peers need no access");
	errno = double_of(pd->context)->register_errno;
	if (errno != 0)
		return NULL;
	*region = double_create(pd->context, sizeof(**region));
	**region = (struct ibv_mr){pd->context, pd, addr, length, .lkey = 0x1234};
	return *region;
}

int
ibv_dereg_mr(struct ibv_mr *mr)
{
	return double_destroy(mr->context, mr);
}

struct ibv_ah *
ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct double_device *device = double_of(pd->context);
	struct handle *handle;

	while (device->resolves_slowly)
		usleep(1000);
	errno = attr->is_global && attr->grh.hop_limit > 1 ? device->resolve_errno : EINVAL;
	if (errno != 0)
		return NULL;
	handle = double_create(pd->context, sizeof(*handle));
	*handle = (struct handle){{pd->context, pd, 0}, *attr, 0};
	device->handles++;
	return &handle->ah;
}

int
ibv_destroy_ah(struct ibv_ah *ah)
{
	double_require(((struct handle *)ah)->sends == 0, "a queued send needs its handle");
	double_of(ah->context)->handles--;
	return double_destroy(ah->context, ah);
}

struct ibv_comp_channel *
ibv_create_comp_channel(struct ibv_context *context)
{
	struct ibv_comp_channel *channel = double_create(context, sizeof(*channel));

	*channel = (struct ibv_comp_channel){context, epoll_create1(EPOLL_CLOEXEC), 0};
	return channel;
}

int
ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	close(channel->fd);
	return double_destroy(channel->context, channel);
}

struct ibv_cq *
ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
	      struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq *cq = double_create(context, sizeof(struct work));

	*cq = (struct ibv_cq){.context = context, .channel = channel, .cqe = cqe};
	return cq;
}

int
ibv_destroy_cq(struct ibv_cq *cq)
{
	double_require(((struct work *)cq)->unacknowledged == 0, "this call would wait for ever");
	return double_destroy(cq->context, cq);
}

static int
notify(struct ibv_cq *cq, int solicited_only)
{
	struct epoll_event once = {.events = EPOLLIN | EPOLLONESHOT, .data.ptr = cq};
	int fd = ((struct work *)cq)->pair->fd;

	epoll_ctl(cq->channel->fd, EPOLL_CTL_DEL, fd, NULL);
	return epoll_ctl(cq->channel->fd, EPOLL_CTL_ADD, fd, &once);
}

int
ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct epoll_event event;

	double_require(fcntl(channel->fd, F_GETFL) & O_NONBLOCK, "this call would block");
	if (epoll_wait(channel->fd, &event, 1, 0) != 1)
		return -1;
	*cq = event.data.ptr;
	((struct work *)*cq)->unacknowledged++;
	return 0;
}

void
ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents)
{
	((struct work *)cq)->unacknowledged -= nevents;
}

static void
attach(struct ibv_cq *cq, struct pair *pair, uint32_t size)
{
	double_require(size <= DOUBLE_MAX_WORK && size <= (uint32_t)cq->cqe, "the queue overflows");
	((struct work *)cq)->pair = pair;
	((struct work *)cq)->size = size;
}

struct ibv_qp *
ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct pair *pair = double_create(pd->context, sizeof(*pair));
	struct sockaddr_in local = {.sin_family = AF_INET};

	double_require(qp_init_attr->qp_type == IBV_QPT_UD, "EFA has only datagrams");
	pair->fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (setsockopt(pair->fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){SOCKET_BYTES}, sizeof(int)) !=
	    0)
		setsockopt(pair->fd, SOL_SOCKET, SO_RCVBUF, &(int){SOCKET_BYTES}, sizeof(int));
	double_require(bind(pair->fd, (struct sockaddr *)&local, sizeof(local)) == 0, "no socket");
	getsockname(pair->fd, (struct sockaddr *)&local, &(socklen_t){sizeof(local)});
	pair->qp = (struct ibv_qp){.context = pd->context,
				   .pd = pd,
				   .send_cq = qp_init_attr->send_cq,
				   .recv_cq = qp_init_attr->recv_cq,
				   .qp_num = ntohs(local.sin_port)};
	attach(pair->qp.send_cq, pair, qp_init_attr->cap.max_send_wr);
	attach(pair->qp.recv_cq, pair, qp_init_attr->cap.max_recv_wr);
	return &pair->qp;
}

/* Requests that are not done vanish without a completion. */
static void
reset(struct ibv_qp *qp)
{
	struct work *sends = (struct work *)qp->send_cq, *receives = (struct work *)qp->recv_cq;

	while (sends->posted != sends->done)
		sends->requests[--sends->posted % sends->size].handle->sends--;
	receives->posted = receives->done;
}

int
ibv_destroy_qp(struct ibv_qp *qp)
{
	reset(qp);
	close(((struct pair *)qp)->fd);
	return double_destroy(qp->context, qp);
}

int
ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	static const int required[] = {[IBV_QPS_INIT] =
					       IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
				       [IBV_QPS_RTS] = IBV_QP_SQ_PSN};
	struct pair *pair = (struct pair *)qp;

	if (attr->qp_state > IBV_QPS_RTS ||
	    attr_mask != (IBV_QP_STATE | required[attr->qp_state]) ||
	    (attr->qp_state != IBV_QPS_RESET && attr->qp_state != pair->state + 1))
		return EINVAL;
	if (attr->qp_state == IBV_QPS_RESET && double_of(qp->context)->fails_next_reset) {
		double_of(qp->context)->fails_next_reset = false;
		return EAGAIN;
	}
	if (attr->qp_state == IBV_QPS_RESET)
		reset(qp);
	if (attr->qp_state == IBV_QPS_INIT) {
		if (attr->qkey >> 31 != 0)
			return EPERM;
		pair->qkey = attr->qkey;
		double_of(qp->context)->pkey_index = attr->pkey_index;
	}
	pair->state = qp->state = attr->qp_state;
	return 0;
}

int
ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
	     struct ibv_qp_init_attr *init_attr)
{
	attr->qp_state = qp->state = ((struct pair *)qp)->state;
	return 0;
}

static uint32_t
mtu_of(const struct double_device *device)
{
	return device->port.link_layer == IBV_LINK_LAYER_UNSPECIFIED
		       ? device->port.max_msg_sz
		       : 128U << device->port.active_mtu;
}

/* A datagram that is too long, or that the port cannot send, succeeds and vanishes. */
static enum ibv_wc_status
transmit(struct pair *pair, const struct request *request)
{
	struct double_device *device = double_of(pair->qp.context);
	const struct ibv_global_route *route = &request->handle->route.grh;
	uint32_t class = route->traffic_class | (device->marks ? IPTOS_ECN_CE : 0);
	struct header header = {device->fabric, request->qkey,
				.grh = {htonl(6U << 28 | class << 20), .dgid = route->dgid,
					.sgid = device->gids[route->sgid_index].gid}};
	struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(request->qpn)};
	struct iovec pieces[] = {{&header, sizeof(header)},
				 {(void *)request->buffer.addr, request->buffer.length}};

	if (pair->state != IBV_QPS_RTS)
		return IBV_WC_WR_FLUSH_ERR;
	if (device->fails_next_send) {
		device->fails_next_send = false;
		pair->state = IBV_QPS_SQE;
		return IBV_WC_LOC_QP_OP_ERR;
	}
	device->last_route = request->handle->route;
	memcpy(&to.sin_addr, route->dgid.raw + 12, sizeof(to.sin_addr));
	if (request->buffer.length <= mtu_of(device) && device->port.state == IBV_PORT_ACTIVE &&
	    device->gids[route->sgid_index].port_num != 0)
		sendmsg(pair->fd, &(struct msghdr){&to, sizeof(to), pieces, 2, NULL, 0, 0}, 0);
	return IBV_WC_SUCCESS;
}

static void
run_sends(struct work *work)
{
	while (work->done != work->posted && !double_of(work->cq.context)->is_stalled) {
		struct request *request = &work->requests[work->done++ % work->size];

		request->status = transmit(work->pair, request);
		request->handle->sends--;
	}
}

/* With IPv4, only the last 20 bytes of the route header mean anything. */
static void
write_route_header(uint8_t *out, const struct ibv_grh *grh)
{
	struct iphdr ip = {
		.version = 4, .ihl = 5, .tos = (uint8_t)(ntohl(grh->version_tclass_flow) >> 20)};

	memcpy(out, grh, sizeof(*grh));
	if (grh->dgid.global.subnet_prefix == 0) {
		memcpy(&ip.saddr, grh->sgid.raw + 12, sizeof(ip.saddr));
		memset(out, 0x66, sizeof(ip));
		memcpy(out + sizeof(ip), &ip, sizeof(ip));
	}
}

/* A datagram that finds no receive posted is lost. */
static void
run_receives(struct work *work)
{
	uint8_t data[MAX_DATAGRAM];
	struct header header;
	struct iovec pieces[] = {{&header, sizeof(header)}, {data, sizeof(data)}};
	ssize_t bytes;

	while ((bytes = readv(work->pair->fd, pieces, 2) - (ssize_t)sizeof(header)) >= 0) {
		struct request *request = &work->requests[work->done % work->size];
		uint8_t *out = (uint8_t *)request->buffer.addr;

		if (header.fabric != double_of(work->cq.context)->fabric ||
		    header.qkey != work->pair->qkey || work->done == work->posted)
			continue;
		double_require(sizeof(header.grh) + bytes <= request->buffer.length,
			       "a datagram that overflows its buffer stops the queue pair");
		write_route_header(out, &header.grh);
		memcpy(out + sizeof(header.grh), data, bytes);
		request->buffer.length = (uint32_t)(sizeof(header.grh) + bytes);
		work->done++;
	}
}

static int
poll_work(struct ibv_cq *cq, int room, struct ibv_wc *completions)
{
	struct work *work = (struct work *)cq;
	int count = 0;

	if (cq == work->pair->qp.send_cq)
		run_sends(work);
	else if (work->polled == work->done)
		run_receives(work);
	for (; count < room && work->polled != work->done; count++) {
		const struct request *request = &work->requests[work->polled++ % work->size];

		completions[count] = (struct ibv_wc){.wr_id = request->id,
						     .status = request->status,
						     .byte_len = request->buffer.length,
						     .wc_flags = IBV_WC_GRH};
	}
	return count;
}

static bool
add_request(struct ibv_cq *cq, struct request request)
{
	struct work *work = (struct work *)cq;
	const struct ibv_mr *region = ((struct domain *)work->pair->qp.pd)->region;
	uintptr_t offset = request.buffer.addr - (uintptr_t)region->addr;

	double_require(request.buffer.lkey == region->lkey && offset < region->length &&
			       offset + request.buffer.length <= region->length,
		       "a buffer must be registered");
	if (work->posted - work->polled == work->size)
		return false;
	work->requests[work->posted++ % work->size] = request;
	return true;
}

static int
post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
	for (*refused = first; *refused != NULL; *refused = (*refused)->next) {
		const struct ibv_send_wr *send = *refused;
		struct handle *handle = (struct handle *)send->wr.ud.ah;

		double_require(send->send_flags == IBV_SEND_SIGNALED, "EFA signals every send");
		if (!add_request(qp->send_cq,
				 (struct request){send->wr_id, *send->sg_list, handle,
						  send->wr.ud.remote_qpn, send->wr.ud.remote_qkey,
						  IBV_WC_SUCCESS}))
			return ENOMEM;
		handle->sends++;
	}
	run_sends((struct work *)qp->send_cq);
	return 0;
}

static int
post_receive(struct ibv_qp *qp, struct ibv_recv_wr *first, struct ibv_recv_wr **refused)
{
	for (*refused = first; *refused != NULL; *refused = (*refused)->next)
		if (!add_request(qp->recv_cq, (struct request){.id = (*refused)->wr_id,
							       .buffer = *(*refused)->sg_list}))
			return ENOMEM;
	return 0;
}

const struct ibv_context_ops double_data_path = {.poll_cq = poll_work,
						 .req_notify_cq = notify,
						 .post_send = post_send,
						 .post_recv = post_receive};
