! Allocatable arrays, of which one is never touched.
module fields
  implicit none
  real(8), allocatable :: pressure(:, :), velocity(:, :), spare(:)
contains
  subroutine initialise(columns)
    integer, intent(in) :: columns
    allocate (pressure(131072, columns), spare(131072 * 1000))
    pressure = 1.5d0 ! holds 380
    velocity = pressure(:, 1:170) * 2 ! holds 170
  end subroutine
end module

program field
  use fields
  call initialise(380)
  call sleep(1)
  if (velocity(1, 1) < 0) stop 1
end program
