! The manual's formulas, token by token, with the attributes of calls.inc.
module sizes
  implicit none
  integer, parameter :: cells = 2, steps = 5, channels = 6, taps = 4
  integer, parameter :: heads = 4, groups = 2, values = 3, keys = 7, pairs = 3
  integer, parameter :: ranks = 2
  integer, parameter :: ignored = -1
  integer, parameter :: labels(steps, cells) &
    = reshape([0, 5, ignored, 2, 2, 4, 1, 3, ignored, 0], [steps, cells])
end module

module formulas
  use, intrinsic :: iso_fortran_env, only: wp => real64
  use sizes
  implicit none
  private
  public :: inputs, outputs, formula

  include 'operands.inc'

  real(wp), parameter :: pi = acos(-1.0_wp)

contains

  elemental real(wp) function softplus(x)
    real(wp), intent(in) :: x
    softplus = log(1 + exp(x))
  end function

  elemental real(wp) function sigmoid(x)
    real(wp), intent(in) :: x
    sigmoid = 1 / (1 + exp(-x))
  end function

  pure function outer(a, b)
    real(wp), intent(in) :: a(:), b(:)
    real(wp) :: outer(size(a), size(b))
    outer = spread(a, 2, size(b)) * spread(b, 1, size(a))
  end function

  pure function rotated(u, angle)
    real(wp), intent(in) :: u(keys), angle(pairs)
    real(wp) :: rotated(keys)
    complex(wp) :: pair(pairs)
    pair = cmplx(u(1:2 * pairs:2), u(2:2 * pairs:2), wp) &
      * exp(cmplx(0, angle, wp))
    rotated = u
    rotated(1:2 * pairs:2) = real(pair)
    rotated(2:2 * pairs:2) = aimag(pair)
  end function

  ! NAME is an operator, and then the forms that its tensors take.
  function formula(name, given) result(out)
    character(*), intent(in) :: name
    type(inputs), intent(in) :: given
    type(outputs) :: out
    type(inputs) :: in
    integer :: cell, t, h
    in = given
    if (index(name, 'd(H)') > 0) in%d = spread(in%d(1, :), 1, values)
    if (index(name, 'shared') > 0) in%angle = spread(in%angle(:, 1, :, :), 2, &
      heads)
    out = transfer(spread(0.0_wp, 1, storage_size(out) / 64), out)
    do cell = 1, cells
      do t = 1, steps
        call token(name(:index(name // ' ', ' ') - 1))
        do h = 1, heads
          call head(name(:index(name // ' ', ' ') - 1), 1 + (h - 1) * groups &
            / heads)
        end do
      end do
    end do

  contains

    subroutine token(operator)
      character(*), intent(in) :: operator
      real(wp) :: x(channels), window(channels, taps), gated(channels / 2, 2)
      x = in%series(:, t, cell)
      select case (operator)
      case ('conv')
        window = reshape([in%history(:, :, cell), x], shape(window))
        out%series(:, t, cell) = in%bias + sum(window * transpose(in%filter), 2)
        in%history(:, :, cell) = window(:, 2:)
        out%history = in%history
      case ('gated_norm')
        gated = reshape(x * sigmoid(in%other(:, t, cell)), shape(gated))
        out%series(:, t, cell) = in%bias * [gated / spread(sqrt( &
          sum(gated**2, 1) / size(gated, 1) + 0.125_wp), 1, size(gated, 1))]
      case ('mamba1_scan')
        call mamba1(x, softplus(in%other(:, t, cell) + in%bias), &
          in%channel_gate(:, t, cell))
      case ('squared_error')
        out%loss = sum((in%series - in%other)**2 * merge(in%channel_gate, &
          1.0_wp, index(name, 'weights') > 0)) / size(in%series)
      case ('gaussian_nll')
        out%loss = sum(log(sqrt(2 * pi) * exp(in%channel_gate)) &
          + ((in%other - in%series) / exp(in%channel_gate))**2 / 2) &
          / size(in%series)
      case ('quantile_loss')
        out%loss = sum(max(0.875_wp * (in%other - in%series), &
          0.125_wp * (in%series - in%other))) / size(in%series)
      case ('cross_entropy')
        if (labels(t, cell) /= ignored) out%loss = out%loss &
          + (log(sum(exp(x))) - x(labels(t, cell) + 1)) &
          / count(labels /= ignored)
      end select
    end subroutine

    subroutine head(operator, g)
      character(*), intent(in) :: operator
      integer, intent(in) :: g
      real(wp), dimension(keys) :: q, k, log_decay, kappa
      q = in%q(:, h, t, cell)
      k = in%k(:, h, t, cell)
      log_decay = in%log_decay(:, h, t, cell)
      select case (operator)
      case ('rotary')
        out%q(:, h, t, cell) = rotated(q, in%angle(:, h, t, cell))
        out%k(:, h, t, cell) = rotated(k, in%angle(:, h, t, cell))
      case ('mamba2_scan')
        call mamba2(in%b(:, g, t, cell), in%c(:, g, t, cell))
      case ('mamba3_scan')
        call mamba3(in%b(:, g, t, cell), in%c(:, g, t, cell))
      case ('mimo_scan')
        call mimo(in%mimo_b(:, g, :, :, cell), in%mimo_c(:, g, :, t, cell))
      case ('isotropic_gain')
        log_decay = -exp(in%a_log(h)) * softplus(log_decay + in%b_bias(:, h))
        k = sum(exp(2 * log_decay)) / keys * in%variance(1, h, cell) + 0.25_wp &
          + softplus(in%dt(h, t, cell))
        q = 0.125_wp + softplus(in%r(h, t, cell))
        out%kappa(1, h, t, cell) = k(1) / (q(1) + k(1))
        in%variance(1, h, cell) = 1 / (1 / k(1) + 2.0_wp / keys / q(1))
        out%variance(1, h, cell) = in%variance(1, h, cell)
      case ('kalman_gain')
        call kalman(k, log_decay, in%omega(:, h, t, cell), in%r(h, t, cell), &
          out%kappa(:, h, t, cell))
      case ('delta_scan')
        q = in%c(:, g, t, cell) / sqrt(sum(in%c(:, g, t, cell)**2) + 0.25_wp)
        k = in%b(:, g, t, cell) / sqrt(sum(in%b(:, g, t, cell)**2) + 0.25_wp)
        kappa = in%kappa(:, h, t, cell)
        if (index(name, 'beta') > 0) kappa = in%trap(h, t, cell) * k
        if (index(name, 'beta') > 0) log_decay = log_decay(1)
        call delta(q, k, log_decay, kappa)
      case ('kdn_scan')
        if (t == 1 .and. index(name, 'new') > 0) &
          in%variance(:, h, cell) = 1 / (0.1_wp + softplus(in%precision(h)))
        log_decay = -exp(in%a_log(h)) * softplus(log_decay + in%b_bias(:, h))
        call kalman(k / norm2(k), log_decay, &
          0.25_wp + softplus(in%omega(:, h, t, cell)), &
          0.125_wp + softplus(in%r(h, t, cell)), kappa)
        call delta(q / norm2(q), k / norm2(k), log_decay, kappa)
      end select
    end subroutine

    ! From a state of zeros, as a sum over the tokens so far.
    subroutine mimo(b, c)
      real(wp), intent(in) :: b(2 * pairs, ranks, steps), c(2 * pairs, ranks)
      real(wp) :: delta(steps), own(steps), weight, decay, phase(pairs)
      real(wp) :: o(values, ranks), gate(values, ranks)
      complex(wp) :: q(pairs, ranks), k(pairs, ranks)
      integer :: u
      delta = softplus(in%dt(h, :, cell))
      own = sigmoid(in%trap(h, :, cell)) * delta
      q = cmplx(c(:pairs, :), c(pairs + 1:, :), wp)
      o = 0
      decay = 1
      phase = 0
      weight = own(t)
      do u = t, 1, -1
        k = cmplx(b(:pairs, :, u), b(pairs + 1:, :, u), wp) &
          * spread(exp(cmplx(0, -phase, wp)), 2, ranks)
        o = o + decay * weight * matmul(in%mimo_x(:, :, h) &
          * spread(in%x(:, h, u, cell), 2, ranks), &
          real(matmul(transpose(k), conjg(q))))
        decay = decay * exp(-max(softplus(in%a(h, u, cell)), 0.75_wp) &
          * delta(u))
        phase = phase + pi * tanh(in%angle(:, h, u, cell)) * delta(u)
        weight = own(max(u - 1, 1)) + delta(u) - own(u)
      end do
      gate = in%mimo_z(:, :, h) * spread(in%z(:, h, t, cell), 2, ranks)
      o = o / spread(sqrt(sum(o**2, 1) / values + 0.125_wp), 1, values)
      out%y(:, h, t, cell) = in%d(:, h) &
        * sum(in%mimo_o(:, :, h) * o * gate * sigmoid(gate), 2)
    end subroutine

    subroutine read_state(q)
      real(wp), intent(in) :: q(keys)
      associate (z => in%z(:, h, t, cell))
        out%y(:, h, t, cell) = z * sigmoid(z) &
          * (matmul(q, in%state(:, :, h, cell)) + in%d(:, h) * in%x(:, h, t, &
          cell))
      end associate
      out%state = in%state
    end subroutine

    subroutine mamba1(x, step, z)
      real(wp), dimension(channels), intent(in) :: x, step, z
      integer :: i, g
      do i = 1, channels
        g = 1 + (i - 1) * groups / channels
        in%channel_state(:, i, cell) = step(i) * x(i) * in%b(:, g, t, cell) &
          + exp(in%rates(:, i) * step(i)) * in%channel_state(:, i, cell)
        out%series(i, t, cell) = z(i) * sigmoid(z(i)) * (in%skip(i) * x(i) &
          + sum(in%channel_state(:, i, cell) * in%c(:, g, t, cell)))
      end do
      out%channel_state = in%channel_state
    end subroutine

    subroutine mamba2(b, c)
      real(wp), intent(in) :: b(keys), c(keys)
      real(wp) :: step
      step = min(max(softplus(in%dt(h, t, cell) + in%dt_bias(h)), 0.5_wp), &
        1.0_wp)
      in%state(:, :, h, cell) = step * outer(b, in%x(:, h, t, cell)) &
        + exp(-exp(in%a_log(h)) * step) * in%state(:, :, h, cell)
      call read_state(c)
    end subroutine

    subroutine mamba3(b, c)
      real(wp), intent(in) :: b(keys), c(keys)
      real(wp) :: step, share, rate, k(keys)
      step = softplus(in%dt(h, t, cell) + in%dt_bias(h))
      share = sigmoid(in%trap(h, t, cell))
      rate = (1 + abs(in%a(h, t, cell)))**sign(1.0_wp, in%a(h, t, cell))
      in%phase(:, h, cell) = modulo(in%phase(:, h, cell) &
        + pi * tanh(in%angle(:, h, t, cell)) * step, 2 * pi)
      k = rotated(b + in%b_bias(:, h), in%phase(:, h, cell))
      in%state(:, :, h, cell) = share * step * outer(k, in%x(:, h, t, cell)) &
        + exp(-max(rate, 0.75_wp) * step) * (in%state(:, :, h, cell) &
        + (1 - share) * step * outer(in%last_k(:, h, cell), &
        in%last_x(:, h, cell)))
      call read_state(rotated(c + in%c_bias(:, h), in%phase(:, h, cell)))
      in%last_k(:, h, cell) = k
      in%last_x(:, h, cell) = in%x(:, h, t, cell)
      out%phase = in%phase
      out%last_k = in%last_k
      out%last_x = in%last_x
    end subroutine

    subroutine kalman(k, log_decay, omega, r, kappa)
      real(wp), intent(in) :: k(keys), log_decay(keys), omega(keys), r
      real(wp), intent(out) :: kappa(keys)
      real(wp) :: prior(keys)
      prior = exp(2 * log_decay) * in%variance(:, h, cell) + omega
      kappa = prior * k / (r + sum(prior * k**2))
      in%variance(:, h, cell) &
        = prior / (1 + 2 * exp(in%log_info_scale(h)) * k**2 * prior / r)
      out%variance = in%variance
    end subroutine

    subroutine delta(q, k, log_decay, kappa)
      real(wp), dimension(keys), intent(in) :: q, k, log_decay, kappa
      real(wp) :: memory(values, keys)
      memory = in%memory(:, :, h, cell) * spread(exp(log_decay), 1, values)
      memory = memory + outer(in%x(:, h, t, cell) - matmul(memory, k), kappa)
      out%y(:, h, t, cell) = 0.5_wp * matmul(memory, q)
      in%memory(:, :, h, cell) = memory
      out%memory = in%memory
    end subroutine
  end function
end module
