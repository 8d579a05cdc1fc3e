/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/verbs/pair.h"

#include "util/alloc.h"

#include <fcntl.h>

static bool
create_work_queue(struct work_queue *work, struct ibv_context *context,
		  struct ibv_comp_channel *channel)
{
	work->slots = (struct rte_mbuf **)must_alloc(work->size, sizeof(struct rte_mbuf *));
	work->completions = ibv.create_cq(context, (int)work->size, NULL, channel, 0);
	return work->completions != NULL;
}

int
pair_create(struct queue_pair *pair, struct ibv_pd *domain, struct error *error)
{
	struct ibv_context *context = domain->context;
	/* EFA refuses a send that asks for no completion. */
	struct ibv_qp_init_attr shape = {.cap = {.max_send_wr = pair->sends.size,
						 .max_recv_wr = pair->receives.size,
						 .max_send_sge = 1,
						 .max_recv_sge = 1},
					 .qp_type = IBV_QPT_UD,
					 .sq_sig_all = 1};

	pair->channel = ibv.create_comp_channel(context);
	if (pair->channel == NULL || fcntl(pair->channel->fd, F_SETFL, O_NONBLOCK) != 0 ||
	    !create_work_queue(&pair->sends, context, NULL) ||
	    !create_work_queue(&pair->receives, context, pair->channel))
		return library_explain(context->device, "create a completion queue", errno, error);
	shape.send_cq = pair->sends.completions;
	shape.recv_cq = pair->receives.completions;
	pair->qp = ibv.create_qp(domain, &shape);
	if (pair->qp == NULL)
		return library_explain(context->device, "create a UD queue pair", errno, error);
	return 0;
}

/* Once the device has let go of the buffers. Some providers keep completions across a reset. */
static void
empty_work_queue(struct work_queue *work)
{
	struct ibv_wc stale;

	while (work->completions != NULL && ibv_poll_cq(work->completions, 1, &stale) > 0)
		continue;
	for (uint32_t slot = 0; work->outstanding > 0; slot++)
		if (work->slots[slot] != NULL)
			rte_pktmbuf_free(work_take(work, slot));
}

static int
enter_state(struct queue_pair *pair, struct ibv_qp_attr *identity, enum ibv_qp_state state,
	    int attributes)
{
	identity->qp_state = state;
	return ibv.modify_qp(pair->qp, identity, IBV_QP_STATE | attributes);
}

int
pair_restart(struct queue_pair *pair, struct ibv_qp_attr identity)
{
	int code = 0;

	if (pair->qp->state != IBV_QPS_RESET || pair->receives.outstanding > 0)
		code = enter_state(pair, &identity, IBV_QPS_RESET, 0);
	if (code != 0)
		return code;
	empty_work_queue(&pair->sends);
	empty_work_queue(&pair->receives);
	pair->pkey_index = identity.pkey_index;
	code = enter_state(pair, &identity, IBV_QPS_INIT,
			   IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	if (code == 0)
		code = enter_state(pair, &identity, IBV_QPS_RTR, 0);
	return code != 0 ? code : enter_state(pair, &identity, IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

bool
pair_is_ready(const struct queue_pair *pair)
{
	struct ibv_qp_init_attr shape;
	struct ibv_qp_attr state;

	return ibv.query_qp(pair->qp, &state, IBV_QP_STATE, &shape) == 0 &&
	       state.qp_state == IBV_QPS_RTS;
}

static void
destroy_work_queue(struct work_queue *work)
{
	if (work->completions != NULL)
		ibv.destroy_cq(work->completions);
	work->completions = NULL;
	empty_work_queue(work);
	free((void *)work->slots);
}

void
pair_destroy(struct queue_pair *pair)
{
	if (pair->qp != NULL)
		ibv.destroy_qp(pair->qp);
	destroy_work_queue(&pair->sends);
	destroy_work_queue(&pair->receives);
	if (pair->channel != NULL)
		ibv.destroy_comp_channel(pair->channel);
}
