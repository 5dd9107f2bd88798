! Each operator, forward and backward, with arrays of kind wp.  No attribute has
! its default.  An operator's second case takes the other ranks that it allows,
! and updates its states in place.

use, intrinsic :: iso_fortran_env, only: int32, int64, real64
use seqmix
use sizes
implicit none
private
public :: run

include 'operands.inc'

contains

subroutine run(context, name, given, grad_out, got, grad_in)
  type(seqmix_context), intent(in) :: context
  character(*), intent(in) :: name
  type(inputs) :: in, din
  type(outputs) :: out, dout
  integer, parameter :: bits = storage_size(0.0_wp)
  real(real64), intent(in) :: given(storage_size(in) / bits)
  real(real64), intent(in) :: grad_out(storage_size(out) / bits)
  real(real64), intent(out) :: got(:), grad_in(:)
  in = transfer(real(given, wp), in)
  din = transfer(real(0 * given, wp), din)
  dout = transfer(real(grad_out, wp), dout)
  out = transfer(real(0 * grad_out, wp), out)
  select case (name)
  case ('conv')
    call seqmix_conv(context, x=in%series, weight=in%filter, y=out%series, &
      bias=in%bias, history_in=in%history, history_out=out%history, &
      activation=SEQMIX_ACTIVATION_NONE)
    call seqmix_conv_backward(context, x=in%series, weight=in%filter, &
      bias=in%bias, history_in=in%history, activation=SEQMIX_ACTIVATION_NONE, &
      grad_y=dout%series, grad_history_out=dout%history, grad_x=din%series, &
      grad_weight=din%filter, grad_bias=din%bias, grad_history_in=din%history)
  case ('gated_norm')
    call seqmix_gated_norm(context, x=in%series, z=in%other, weight=in%bias, &
      y=out%series, groups=2, gate_first=.true., eps=0.125_wp, &
      activation=SEQMIX_ACTIVATION_SIGMOID)
    call seqmix_gated_norm_backward(context, x=in%series, z=in%other, &
      weight=in%bias, groups=2, gate_first=.true., eps=0.125_wp, &
      activation=SEQMIX_ACTIVATION_SIGMOID, grad_y=dout%series, &
      grad_x=din%series, grad_z=din%other, grad_weight=din%bias)
  case ('rotary')
    call seqmix_rotary(context, in%q, in%k, in%angle, out%q, out%k)
    call seqmix_rotary_backward(context, in%q, in%k, in%angle, &
      grad_q_out=dout%q, grad_k_out=dout%k, grad_q=din%q, grad_k=din%k, &
      grad_angle=din%angle)
  case ('mamba1_scan')
    call seqmix_mamba1_scan(context, x=in%series, dt=in%other, a_log=in%rates, &
      b=in%b, c=in%c, y=out%series, dt_bias=in%bias, d=in%skip, &
      z=in%channel_gate, state_in=in%channel_state, &
      state_out=out%channel_state, a_activated=.true.)
    call seqmix_mamba1_scan_backward(context, x=in%series, dt=in%other, &
      a_log=in%rates, b=in%b, c=in%c, dt_bias=in%bias, d=in%skip, &
      z=in%channel_gate, state_in=in%channel_state, a_activated=.true., &
      grad_y=dout%series, grad_state_out=dout%channel_state, &
      grad_x=din%series, grad_dt=din%other, grad_a_log=din%rates, &
      grad_b=din%b, grad_c=din%c, grad_dt_bias=din%bias, grad_d=din%skip, &
      grad_z=din%channel_gate, grad_state_in=din%channel_state)
  case ('mamba2_scan with d(H)')
    call seqmix_mamba2_scan(context, x=in%x, dt=in%dt, a_log=in%a_log, b=in%b, &
      c=in%c, y=out%y, dt_bias=in%dt_bias, d=in%d(1, :), z=in%z, &
      state_in=in%state, state_out=out%state, dt_min=0.5_wp, dt_max=1.0_wp)
    call seqmix_mamba2_scan_backward(context, x=in%x, dt=in%dt, &
      a_log=in%a_log, b=in%b, c=in%c, dt_bias=in%dt_bias, d=in%d(1, :), &
      z=in%z, state_in=in%state, dt_min=0.5_wp, dt_max=1.0_wp, grad_y=dout%y, &
      grad_state_out=dout%state, grad_x=din%x, grad_dt=din%dt, &
      grad_a_log=din%a_log, grad_b=din%b, grad_c=din%c, &
      grad_dt_bias=din%dt_bias, grad_d=din%d(1, :), grad_z=din%z, &
      grad_state_in=din%state)
  case ('mamba2_scan with d(P,H)')
    out%state = in%state
    din%state = dout%state
    call seqmix_mamba2_scan(context, in%x, in%dt, in%a_log, in%b, in%c, out%y, &
      dt_bias=in%dt_bias, d=in%d, z=in%z, state=out%state, dt_min=0.5_wp, &
      dt_max=1.0_wp)
    call seqmix_mamba2_scan_backward(context, in%x, in%dt, in%a_log, in%b, &
      in%c, dt_bias=in%dt_bias, d=in%d, z=in%z, state_in=in%state, &
      dt_min=0.5_wp, dt_max=1.0_wp, grad_y=dout%y, grad_x=din%x, &
      grad_dt=din%dt, grad_a_log=din%a_log, grad_b=din%b, grad_c=din%c, &
      grad_dt_bias=din%dt_bias, grad_d=din%d, grad_z=din%z, &
      grad_state=din%state)
  case ('mamba3_scan with d(H) and shared angles')
    call seqmix_mamba3_scan(context, x=in%x, dt=in%dt, a=in%a, trap=in%trap, &
      angle=in%angle(:, 1, :, :), b=in%b, c=in%c, y=out%y, dt_bias=in%dt_bias, &
      b_bias=in%b_bias, c_bias=in%c_bias, d=in%d(1, :), z=in%z, &
      state_in=in%state, phase_in=in%phase, last_k_in=in%last_k, &
      last_x_in=in%last_x, state_out=out%state, phase_out=out%phase, &
      last_k_out=out%last_k, last_x_out=out%last_x, &
      a_activation=SEQMIX_ACTIVATION_HEAVY_TAIL, a_floor=0.75_wp)
    call seqmix_mamba3_scan_backward(context, x=in%x, dt=in%dt, a=in%a, &
      trap=in%trap, angle=in%angle(:, 1, :, :), b=in%b, c=in%c, &
      dt_bias=in%dt_bias, b_bias=in%b_bias, c_bias=in%c_bias, d=in%d(1, :), &
      z=in%z, state_in=in%state, phase_in=in%phase, last_k_in=in%last_k, &
      last_x_in=in%last_x, a_activation=SEQMIX_ACTIVATION_HEAVY_TAIL, &
      a_floor=0.75_wp, grad_y=dout%y, grad_state_out=dout%state, &
      grad_phase_out=dout%phase, grad_last_k_out=dout%last_k, &
      grad_last_x_out=dout%last_x, grad_x=din%x, grad_dt=din%dt, grad_a=din%a, &
      grad_trap=din%trap, grad_angle=din%angle(:, 1, :, :), grad_b=din%b, &
      grad_c=din%c, grad_dt_bias=din%dt_bias, grad_b_bias=din%b_bias, &
      grad_c_bias=din%c_bias, grad_d=din%d(1, :), grad_z=din%z, &
      grad_state_in=din%state, grad_phase_in=din%phase, &
      grad_last_k_in=din%last_k, grad_last_x_in=din%last_x)
  case ('mamba3_scan with d(P,H)')
    out%state = in%state
    out%phase = in%phase
    out%last_k = in%last_k
    out%last_x = in%last_x
    din%state = dout%state
    din%phase = dout%phase
    din%last_k = dout%last_k
    din%last_x = dout%last_x
    call seqmix_mamba3_scan(context, in%x, in%dt, in%a, in%trap, in%angle, &
      in%b, in%c, out%y, dt_bias=in%dt_bias, b_bias=in%b_bias, &
      c_bias=in%c_bias, d=in%d, z=in%z, state=out%state, phase=out%phase, &
      last_k=out%last_k, last_x=out%last_x, &
      a_activation=SEQMIX_ACTIVATION_HEAVY_TAIL, a_floor=0.75_wp)
    call seqmix_mamba3_scan_backward(context, in%x, in%dt, in%a, in%trap, &
      in%angle, in%b, in%c, dt_bias=in%dt_bias, b_bias=in%b_bias, &
      c_bias=in%c_bias, d=in%d, z=in%z, state_in=in%state, phase_in=in%phase, &
      last_k_in=in%last_k, last_x_in=in%last_x, &
      a_activation=SEQMIX_ACTIVATION_HEAVY_TAIL, a_floor=0.75_wp, &
      grad_y=dout%y, grad_x=din%x, grad_dt=din%dt, grad_a=din%a, &
      grad_trap=din%trap, grad_angle=din%angle, grad_b=din%b, grad_c=din%c, &
      grad_dt_bias=din%dt_bias, grad_b_bias=din%b_bias, &
      grad_c_bias=din%c_bias, grad_d=din%d, grad_z=din%z, &
      grad_state=din%state, grad_phase=din%phase, grad_last_k=din%last_k, &
      grad_last_x=din%last_x)
  case ('mimo_scan')
    call seqmix_mimo_scan(context, x=in%x, dt=in%dt, a=in%a, trap=in%trap, &
      angle=in%angle, b=in%mimo_b, c=in%mimo_c, mimo_x=in%mimo_x, &
      mimo_o=in%mimo_o, y=out%y, mimo_z=in%mimo_z, norm_weight=in%d, z=in%z, &
      a_floor=0.75_wp, eps=0.125_wp)
    call seqmix_mimo_scan_backward(context, x=in%x, dt=in%dt, a=in%a, &
      trap=in%trap, angle=in%angle, b=in%mimo_b, c=in%mimo_c, &
      mimo_x=in%mimo_x, mimo_o=in%mimo_o, mimo_z=in%mimo_z, norm_weight=in%d, &
      z=in%z, a_floor=0.75_wp, eps=0.125_wp, grad_y=dout%y, grad_x=din%x, &
      grad_dt=din%dt, grad_a=din%a, grad_trap=din%trap, grad_angle=din%angle, &
      grad_b=din%mimo_b, grad_c=din%mimo_c, grad_mimo_x=din%mimo_x, &
      grad_mimo_o=din%mimo_o, grad_mimo_z=din%mimo_z, grad_norm_weight=din%d, &
      grad_z=din%z)
  case ('isotropic_gain')
    call seqmix_isotropic_gain(context, retention=in%log_decay, omega=in%dt, &
      r=in%r, a_log=in%a_log, dt_bias=in%b_bias, precision=in%precision, &
      beta=out%kappa(1, :, :, :), variance_in=in%variance(1, :, :), &
      variance_out=out%variance(1, :, :), omega_min=0.25_wp, r_min=0.125_wp, &
      info_scale=2.0_wp)
    call seqmix_isotropic_gain_backward(context, retention=in%log_decay, &
      omega=in%dt, r=in%r, a_log=in%a_log, dt_bias=in%b_bias, &
      precision=in%precision, variance_in=in%variance(1, :, :), &
      omega_min=0.25_wp, r_min=0.125_wp, info_scale=2.0_wp, &
      grad_beta=dout%kappa(1, :, :, :), &
      grad_variance_out=dout%variance(1, :, :), grad_retention=din%log_decay, &
      grad_omega=din%dt, grad_r=din%r, grad_a_log=din%a_log, &
      grad_dt_bias=din%b_bias, grad_precision=din%precision, &
      grad_variance_in=din%variance(1, :, :))
  case ('kalman_gain')
    call seqmix_kalman_gain(context, k=in%k, log_decay=in%log_decay, &
      omega=in%omega, r=in%r, kappa=out%kappa, &
      log_info_scale=in%log_info_scale, variance_in=in%variance, &
      variance_out=out%variance, info_scale=2.0_wp)
    call seqmix_kalman_gain_backward(context, k=in%k, log_decay=in%log_decay, &
      omega=in%omega, r=in%r, log_info_scale=in%log_info_scale, &
      variance_in=in%variance, info_scale=2.0_wp, grad_kappa=dout%kappa, &
      grad_variance_out=dout%variance, grad_k=din%k, &
      grad_log_decay=din%log_decay, grad_omega=din%omega, grad_r=din%r, &
      grad_log_info_scale=din%log_info_scale, grad_variance_in=din%variance)
  case ('delta_scan with kappa')
    call seqmix_delta_scan(context, q=in%c, k=in%b, v=in%x, &
      log_decay=in%log_decay, y=out%y, kappa=in%kappa, state_in=in%memory, &
      state_out=out%memory, scale=0.5_wp, qk_norm_eps=0.25_wp)
    call seqmix_delta_scan_backward(context, q=in%c, k=in%b, v=in%x, &
      log_decay=in%log_decay, kappa=in%kappa, state_in=in%memory, &
      scale=0.5_wp, qk_norm_eps=0.25_wp, grad_y=dout%y, &
      grad_state_out=dout%memory, grad_q=din%c, grad_k=din%b, grad_v=din%x, &
      grad_log_decay=din%log_decay, grad_kappa=din%kappa, &
      grad_state_in=din%memory)
  case ('delta_scan with beta and one decay')
    out%memory = in%memory
    din%memory = dout%memory
    call seqmix_delta_scan(context, in%c, in%b, in%x, &
      in%log_decay(1, :, :, :), out%y, beta=in%trap, state=out%memory, &
      scale=0.5_wp, qk_norm_eps=0.25_wp)
    call seqmix_delta_scan_backward(context, in%c, in%b, in%x, &
      in%log_decay(1, :, :, :), beta=in%trap, state_in=in%memory, &
      scale=0.5_wp, qk_norm_eps=0.25_wp, grad_y=dout%y, grad_q=din%c, &
      grad_k=din%b, grad_v=din%x, grad_log_decay=din%log_decay(1, :, :, :), &
      grad_beta=din%trap, grad_state=din%memory)
  case ('kdn_scan')
    call seqmix_kdn_scan(context, q=in%q, k=in%k, v=in%x, &
      retention=in%log_decay, omega=in%omega, r=in%r, a_log=in%a_log, &
      dt_bias=in%b_bias, y=out%y, log_info_scale=in%log_info_scale, &
      state_in=in%memory, variance_in=in%variance, state_out=out%memory, &
      variance_out=out%variance, omega_min=0.25_wp, r_min=0.125_wp, &
      info_scale=2.0_wp, scale=0.5_wp)
    call kdn_backward(variance_in=in%variance, grad_variance_in=din%variance)
  case ('kdn_scan with a new variance')
    out%memory = in%memory
    call seqmix_kdn_scan(context, in%q, in%k, in%x, in%log_decay, in%omega, &
      in%r, in%a_log, in%b_bias, out%y, precision=in%precision, &
      log_info_scale=in%log_info_scale, state=out%memory, &
      variance=out%variance, omega_min=0.25_wp, r_min=0.125_wp, &
      info_scale=2.0_wp, scale=0.5_wp, zero_is_new=.true.)
    call kdn_backward(precision=in%precision, grad_precision=din%precision)
  case ('squared_error')
    call seqmix_squared_error(context, in%series, in%other, out%loss)
    call seqmix_squared_error_backward(context, in%series, in%other, &
      grad_loss=dout%loss, grad_prediction=din%series, grad_target=din%other)
  case ('squared_error with weights')
    call seqmix_squared_error(context, in%series, in%other, out%loss, &
      weight=in%channel_gate)
    call seqmix_squared_error_backward(context, in%series, in%other, &
      grad_loss=dout%loss, grad_prediction=din%series, grad_target=din%other, &
      weight=in%channel_gate, grad_weight=din%channel_gate)
  case ('gaussian_nll')
    call seqmix_gaussian_nll(context, in%series, in%channel_gate, in%other, &
      out%loss)
    call seqmix_gaussian_nll_backward(context, in%series, in%channel_gate, &
      in%other, grad_loss=dout%loss, grad_mean=din%series, &
      grad_log_scale=din%channel_gate, grad_target=din%other)
  case ('quantile_loss')
    call seqmix_quantile_loss(context, in%series, in%other, out%loss, &
      level=0.875_wp)
    call seqmix_quantile_loss_backward(context, in%series, in%other, &
      grad_loss=dout%loss, grad_prediction=din%series, grad_target=din%other, &
      level=0.875_wp)
  case ('cross_entropy of int32')
    call seqmix_cross_entropy(context, in%series, int(labels, int32), &
      out%loss, ignore_index=ignored)
    call seqmix_cross_entropy_backward(context, in%series, int(labels, int32), &
      grad_loss=dout%loss, grad_logits=din%series, ignore_index=ignored)
  case ('cross_entropy of int64')
    call seqmix_cross_entropy(context, in%series, int(labels, int64), &
      out%loss, ignore_index=ignored)
    call seqmix_cross_entropy_backward(context, in%series, int(labels, int64), &
      grad_loss=dout%loss, grad_logits=din%series, ignore_index=ignored)
  case default
    error stop 'no such case'
  end select
  got = transfer(out, [0.0_wp])
  grad_in = transfer(din, [0.0_wp])

contains

  ! An absent argument stays absent when it is passed on.
  subroutine kdn_backward(precision, variance_in, grad_precision, &
      grad_variance_in)
    real(wp), intent(in), optional :: precision(:), variance_in(:, :, :)
    real(wp), intent(inout), optional :: grad_precision(:), &
      grad_variance_in(:, :, :)
    call seqmix_kdn_scan_backward(context, q=in%q, k=in%k, v=in%x, &
      retention=in%log_decay, omega=in%omega, r=in%r, a_log=in%a_log, &
      dt_bias=in%b_bias, precision=precision, &
      log_info_scale=in%log_info_scale, state_in=in%memory, &
      variance_in=variance_in, omega_min=0.25_wp, r_min=0.125_wp, &
      info_scale=2.0_wp, scale=0.5_wp, grad_y=dout%y, &
      grad_state_out=dout%memory, grad_variance_out=dout%variance, &
      grad_q=din%q, grad_k=din%k, grad_v=din%x, grad_retention=din%log_decay, &
      grad_omega=din%omega, grad_r=din%r, grad_a_log=din%a_log, &
      grad_dt_bias=din%b_bias, grad_precision=grad_precision, &
      grad_log_info_scale=din%log_info_scale, grad_state_in=din%memory, &
      grad_variance_in=grad_variance_in)
  end subroutine
end subroutine
